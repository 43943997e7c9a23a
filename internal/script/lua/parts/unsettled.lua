-- A call reserves the most that it may cost, and gets much of that back. So a limit
-- that has no room may not be spent: it is only once its calls have been settled.
-- This keeps those calls for budgets, and for limits that fail a request.
--
-- unsettled:BUCKET  sorted set of calls, by when they are taken to have cost their estimates
-- reserved:BUCKET   hash of call -> its estimate, and of "-" -> their sum
-- luacheck: read globals key now SPENT ttl

local GIVEN_UP = 600 * SECOND
local PAGE = 100
local unsettled, wrapped = {}, {}

local function add(b, id, n)
  local calls, amounts = key.line('unsettled', b.id), key.line('reserved', b.id)
  call('HINCRBY', amounts, id, format('%d', n))
  call('HINCRBY', amounts, '-', format('%d', n))
  call('ZADD', calls, format('%d', now + GIVEN_UP), id)
  call('PEXPIRE', calls, ttl(now + GIVEN_UP))
  call('PEXPIRE', amounts, ttl(now + GIVEN_UP))
  b.reserved = nil
end

function unsettled.close(b, id)
  if call('ZREM', key.line('unsettled', b.id), id) == 0 then return end
  local amounts = key.line('reserved', b.id)
  call('HINCRBY', amounts, '-', format('%d', 0 - (call('HGET', amounts, id) or 0)))
  call('HDEL', amounts, id)
  b.reserved = nil
end

-- reserved is how much of what a bucket has been charged may yet come back.
function unsettled.reserved(b)
  if not b.limit.settles then return 0 end
  if not b.reserved then
    for _, id in ipairs(call('ZRANGEBYSCORE', key.line('unsettled', b.id), '-inf', format('%d', now), 'LIMIT', 0, PAGE)) do
      unsettled.close(b, id)
    end
    b.reserved = max((call('HGET', key.line('reserved', b.id), '-') or 0) + 0, 0)
  end
  return b.reserved
end

local function may_fit(b, n)
  local reserved = unsettled.reserved(b)
  return reserved > 0 and b.algorithm.level(b) + reserved >= n
end

-- around returns an algorithm that keeps its calls, and expects their refunds.
function unsettled.around(plain)
  if wrapped[plain] then return wrapped[plain] end
  local algorithm = {}
  for name, part in pairs(plain) do algorithm[name] = part end
  function algorithm.take(b, n, at, id)
    plain.take(b, n, at)
    if id and n > 0 then add(b, id, n) end
  end
  function algorithm.undo(b, n, at, id)
    plain.undo(b, n, at)
    if id and call('ZSCORE', key.line('unsettled', b.id), id) then add(b, id, 0 - n) end
  end
  function algorithm.earliest(b, n, ahead)
    local time, guess = plain.earliest(b, n, ahead)
    if time > now + SECOND and may_fit(b, n) then return now + SECOND, true end
    return time, guess
  end
  wrapped[plain] = algorithm
  return algorithm
end

-- spent finds a limit that fails a request for which it has no room. It answers as hopeless does.
function unsettled.spent(list, cost)
  for i = 1, list.own do
    local b = list[i]
    local n = cost[b.limit.unit] or 0
    local time = b.limit.strict and n > 0 and b.algorithm.earliest(b, n, 0) or now
    if time > now and not may_fit(b, n) then return SPENT, min(time, now + NEVER), b end
  end
end

return unsettled
