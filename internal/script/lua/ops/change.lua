-- An operator's change to one limit, or to one value of its key.
-- The verbs:
--   set, setnx  new numbers, where 0 keeps what is in force
--   unset       back to the config's numbers
--   add         hand out the amount
--   refill      forget what was used
-- luacheck: read globals bucket forget key limits muldiv now put save_buckets worker
-- luacheck: globals head keep_until last

local permit = use('permit')

local function set_rule(l, value, b, verb, amount, period, burst)
  local field = value == '' and l.name or l.name .. '=' .. value
  if verb == 'setnx' and call('HGET', key.rules, field) then return false end
  -- The bucket is stored as it stands, so the new numbers count only from now.
  b.dirty = true
  save_buckets()
  if verb == 'unset' then
    if call('HDEL', key.rules, field) == 0 then return false end
  else
    call('HSET', key.rules, field, format('%d,%d,%d',
      amount > 0 and amount or b.amount, period > 0 and period or b.period, burst > 0 and burst or b.burst))
  end
  head.ruled, head.dirty, l.rule = call('EXISTS', key.rules) == 1, true, nil
  l.buckets = {}
  local changed = bucket(l, b.value)
  changed.dirty = true
  if value == '' and l.per ~= '-' and changed.burst > b.burst then
    put(l.name .. ':floor', format('%d %d', now, b.burst))
    keep_until = max(keep_until, now + muldiv(changed.burst, changed.period, changed.amount))
  end
  if value ~= '' then
    permit.lapse(b)
    permit.freed({b})
  else
    permit.lapse()
    if call('EXISTS', key.line('parked')) == 1 then put('recheck_line', '0') end
  end
  return true
end

return function(request)
  local l, value, verb = limits[request.index], request.value, request.verb
  last.keys = nil
  local b = bucket(l, l.per == 'worker' and worker or value)
  if head.resent then return {changed = true} end
  use('journal').drop(b)
  if verb ~= 'add' and verb ~= 'refill' then
    return {changed = set_rule(l, value, b, verb, request.amount, request.period, request.burst)}
  end
  if verb == 'add' then
    b.algorithm.adjust(b, -request.amount)
    b.dirty = true
  else
    b.limit.buckets[b.value], b.dirty = nil, false
    forget(b.id)
    call('DEL', key.limits(b.id))
    bucket(l, b.value).dirty = true
  end
  permit.freed({b})
  return {changed = true}
end
