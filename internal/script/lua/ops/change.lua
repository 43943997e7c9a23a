-- An operator's change to one limit, or to one value of its key.
-- The verbs:
--   set, setnx  new numbers, where 0 keeps what is in force
--   unset       back to the config's numbers
--   add         hand out the amount
--   refill      forget what was used
-- luacheck: read globals get_bucket forget key limits muldiv now put save_buckets worker
-- luacheck: globals head keep_until last

local permit = use('permit')

-- recheck_line has the next pulls look at every parked lane.
local function recheck_line()
  if call('EXISTS', key.line('parked')) == 1 then put('recheck_line', '0') end
end

local function set_rule(limit, value, bucket, verb, amount, period, burst)
  local field = value == '' and limit.name or limit.name .. '=' .. value
  if verb == 'setnx' and call('HGET', key.rules, field) then return false end
  -- The bucket is stored as it stands, so the new numbers count only from now.
  bucket.dirty = true
  save_buckets()
  if verb == 'unset' then
    if call('HDEL', key.rules, field) == 0 then return false end
  else
    call('HSET', key.rules, field, format('%d,%d,%d',
      amount > 0 and amount or bucket.amount, period > 0 and period or bucket.period, burst > 0 and burst or bucket.burst))
  end
  head.has_rules, head.dirty, limit.rule = call('EXISTS', key.rules) == 1, true, nil
  limit.buckets = {}
  local changed = get_bucket(limit, bucket.value)
  changed.dirty = true
  if value == '' and limit.per ~= '-' and changed.burst > bucket.burst then
    put(limit.name .. ':floor', format('%d %d', now, bucket.burst))
    keep_until = max(keep_until, now + muldiv(changed.burst, changed.period, changed.amount))
  end
  if value ~= '' then
    permit.void_reservations(bucket)
    permit.freed({bucket})
    if match(limit.per, '^[^:]*,') then recheck_line() end -- the value may be the first part of many
  else
    permit.void_reservations()
    recheck_line()
  end
  return true
end

return function(request)
  local limit, value, verb = limits[request.index], request.value, request.verb
  last.clear()
  local bucket = get_bucket(limit, limit.per == 'worker' and worker or value)
  if head.resent then return {changed = true} end
  use('journal').drop(bucket)
  if limit.unit == MONEY then recheck_line() end -- the lanes that it was spent for are parked apart
  if verb ~= 'add' and verb ~= 'refill' then
    return {changed = set_rule(limit, value, bucket, verb, request.amount, request.period, request.burst)}
  end
  if verb == 'add' then
    bucket.algorithm.adjust(bucket, -request.amount)
    bucket.dirty = true
  else
    bucket.limit.buckets[bucket.value], bucket.dirty = nil, false
    forget(bucket.id)
    call('DEL', key.limits(bucket.id))
    get_bucket(limit, bucket.value).dirty = true
  end
  permit.freed({bucket})
  return {changed = true}
end
