-- An operator's change to one limit, or to one value of its key.
-- keys    the value, or '' for the limit itself
-- args    the limit's index, a verb and three numbers:
--           set, setnx  amount, period and burst, where 0 keeps what is in force
--           unset       back to the config's numbers
--           add         hand out the first number of units
--           refill      forget what was used
-- result  1 if anything changed

local permit = use('permit')
local RULES = prefix .. 'rules'

local function forget(b)
  b.limit.buckets[b.value], b.dirty = nil, false
end

local function set_rule(l, value, b, verb, amount, period, burst)
  local field = value == '' and l.name or l.name .. '=' .. value
  if verb == 'setnx' and call('HGET', RULES, field) then return 0 end
  -- The bucket is stored as it stands, so the new numbers count only from now.
  b.dirty = true
  save_buckets()
  if verb == 'unset' then
    if call('HDEL', RULES, field) == 0 then return 0 end
  else
    call('HSET', RULES, field, format('%d,%d,%d',
      amount > 0 and amount or b.amount, period > 0 and period or b.period, burst > 0 and burst or b.burst))
  end
  head.ruled, head.dirty, l.rule = call('EXISTS', RULES) == 1, true, nil
  l.buckets = {}
  local changed = bucket(l, b.value)
  changed.dirty = true
  if value == '' and l.per ~= '-' and changed.burst > b.burst then
    put(l.name .. ':floor', format('%d %d', now, b.burst))
    keep_until = max(keep_until, now + muldiv(changed.burst, changed.period, changed.amount))
  end
  permit.lapse()
  if call('EXISTS', prefix .. 'parked') == 1 then put('recheck', '0') end
  return 1
end

return function(value, _, args)
  local index, verb, x, y, z = match(args, '(%d+) (%S+) (%d+) (%d+) (%d+)')
  local l = limits[tonumber(index)]
  last.keys = nil
  local b = bucket(l, l.per == 'worker' and worker or value)
  if verb ~= 'add' and verb ~= 'refill' then
    return {set_rule(l, value, b, verb, tonumber(x), tonumber(y), tonumber(z))}
  end
  if head.resent then return {1} end
  if verb == 'add' then
    b.algorithm.adjust(b, -tonumber(x))
    b.dirty = true
  else
    forget(b)
    state[b.id] = nil
    call('HDEL', KEYS[1], b.id)
    call('DEL', prefix .. b.id)
    bucket(l, b.value).dirty = true
  end
  permit.freed({b})
  return {1}
end
