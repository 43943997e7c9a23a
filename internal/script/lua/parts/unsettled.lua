-- A call reserves the most that it may cost, and gets much of that back. So a limit
-- that has no room may not be spent: it is only once its calls have been settled.
-- This keeps those calls for budgets, and for limits that fail a request.
--
-- unsettled:BUCKET  sorted set of calls, by when they are taken to have cost their reservations. That time
--                   comes only for a call with no record, which a worker of format version 2 has admitted
-- reserved:BUCKET   hash of call -> its estimate, and of "-" -> their sum
--
-- In format version 3, for the status:
-- spent             hash of "limit value" -> the amount of the last request that the bucket has failed
-- luacheck: read globals bucket_of key limits now state ttl value_of

local GIVEN_UP = 600 * SECOND
local MAX_SPENT, SPENT_KEPT = 10000, 32 * 86400 * SECOND
local PAGE = 100
local unsettled, wrapped = {}, {}

local function add(bucket, id, n, in_flight_until)
  local calls, amounts = key.line('unsettled', bucket.id), key.line('reserved', bucket.id)
  call('HINCRBY', amounts, id, format('%d', n))
  call('HINCRBY', amounts, '-', format('%d', n))
  call('ZADD', calls, format('%d', (in_flight_until or now) + GIVEN_UP), id)
  local lifetime = ttl(max(now, (state.jobs_until or 0) + 0) + GIVEN_UP)
  call('PEXPIRE', calls, lifetime)
  call('PEXPIRE', amounts, lifetime)
  bucket.reserved = nil
end

function unsettled.close(bucket, id)
  if call('ZREM', key.line('unsettled', bucket.id), id) == 0 then return end
  local amounts = key.line('reserved', bucket.id)
  call('HINCRBY', amounts, '-', format('%d', 0 - (call('HGET', amounts, id) or 0)))
  call('HDEL', amounts, id)
  bucket.reserved = nil
end

-- buckets_of lists the buckets that wait for the settlement of a call with these keys.
function unsettled.buckets_of(keys)
  local buckets, member = {}, value_of(keys, '@member')
  for _, limit in ipairs(limits) do
    if limit.settles and (not limit.member or limit.member == member) then
      buckets[#buckets + 1] = bucket_of(limit, keys)
    end
  end
  return buckets
end

function unsettled.close_all(keys, id)
  for _, bucket in ipairs(unsettled.buckets_of(keys)) do unsettled.close(bucket, id) end
end

-- keep_all sees that a call which is in flight until a time is listed, and is not about to be given up.
function unsettled.keep_all(keys, id, cost, time)
  for _, bucket in ipairs(unsettled.buckets_of(keys)) do
    local n, given_up_at = cost[bucket.limit.unit] or 0, call('ZSCORE', key.line('unsettled', bucket.id), id)
    if n > 0 and (given_up_at or 0) - time < GIVEN_UP / 2 then add(bucket, id, given_up_at and 0 or n, time) end
  end
end

-- reserved is how much of what a bucket has been charged may yet come back.
function unsettled.reserved(bucket)
  if not bucket.limit.settles then return 0 end
  if not bucket.reserved then
    for _, id in ipairs(call('ZRANGEBYSCORE', key.line('unsettled', bucket.id), '-inf', format('%d', now), 'LIMIT', 0, PAGE)) do
      unsettled.close(bucket, id)
    end
    bucket.reserved = max((call('HGET', key.line('reserved', bucket.id), '-') or 0) + 0, 0)
  end
  return bucket.reserved
end

-- may_fit reports whether what has been settled leaves room for an amount.
function unsettled.may_fit(bucket, n)
  return bucket.algorithm.level(bucket) + unsettled.reserved(bucket) >= n
end

-- expects_refunds reports whether a wait may end sooner than it seems to. Under a budget, those ahead will give much back too.
local function expects_refunds(bucket, n)
  return (bucket.limit.unit == MONEY or unsettled.reserved(bucket) > 0) and unsettled.may_fit(bucket, n)
end

-- around returns an algorithm that keeps its calls, and expects their refunds.
function unsettled.around(plain)
  if wrapped[plain] then return wrapped[plain] end
  local algorithm = {}
  for name, part in pairs(plain) do algorithm[name] = part end
  function algorithm.take(bucket, n, at, id)
    plain.take(bucket, n, at)
    if id and n > 0 then add(bucket, id, n) end
  end
  function algorithm.undo(bucket, n, at, id)
    plain.undo(bucket, n, at)
    if id and call('ZSCORE', key.line('unsettled', bucket.id), id) then add(bucket, id, 0 - n) end
  end
  function algorithm.earliest(bucket, n, ahead)
    local time, guess = plain.earliest(bucket, n, ahead)
    if time > now + SECOND and expects_refunds(bucket, n) then return now + SECOND, true end
    return time, guess
  end
  wrapped[plain] = algorithm
  return algorithm
end

-- note_spent remembers a bucket that has no room for long, since the line keeps no trace of a request that has failed.
local function note_spent(bucket, n, time)
  local spent = key.records('spent')
  if time - now <= HELD_UP_PAST or call('HLEN', spent) >= MAX_SPENT then return end
  call('HSET', spent, bucket.limit.name .. ' ' .. bucket.value, format('%d', n))
  call('PEXPIRE', spent, ttl(max(time, now + SPENT_KEPT)))
end

-- spent finds a limit that fails a request for which it has no room. It answers as final_verdict does.
function unsettled.spent(list, cost)
  for i = 1, list.own do
    local bucket = list[i]
    local n = cost[bucket.limit.unit] or 0
    local time = bucket.limit.strict and n > 0 and bucket.algorithm.earliest(bucket, n, 0) or now
    if time > now and not expects_refunds(bucket, n) then
      note_spent(bucket, n, time)
      return SPENT, min(time, now + NEVER), bucket
    end
  end
end

return unsettled
