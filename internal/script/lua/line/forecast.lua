-- The least time that a caller who came now would wait, by who is sure to go before it; see ahead.lua.
-- luacheck: read globals now parse_cost

local places = use('places')

local function nobody() return 0 end

-- by_requests returns when a pool's bucket has room if only its members' counts of requests are asked.
local function by_requests(bucket, cost, ahead)
  local whole_cost = bucket.cost
  bucket.cost = parse_cost(format('requests=%d,%s=0', cost.requests, SLOTS))
  local time = bucket.algorithm.earliest(bucket, cost.requests, ahead)
  bucket.cost = whole_cost
  return time
end

-- time_of returns a time before which a bucket has no room. Only a count of requests is sure for those ahead. They may use much
-- less of any other unit than their estimates, and nobody knows when a slot comes free. So those count as far as paced bears out.
local function time_of(bucket, cost, ahead, paced)
  local unit, earliest = bucket.limit.unit, bucket.algorithm.earliest
  local n, is_pool = cost[unit] or 0, bucket.limit.kind == 'pool'
  if unit == 'requests' and not is_pool then return (earliest(bucket, n, ahead)) end
  local alone, guess = earliest(bucket, n, 0)
  local sure = guess and (is_pool or unit == SLOTS) and now or alone
  if ahead == 0 then return sure end
  if is_pool then sure = max(sure, by_requests(bucket, cost, ahead)) end
  -- The waiters ahead reserve far more of a budget than they will spend, so they do not count there.
  if paced <= sure or unit == MONEY then return sure end
  return max(sure, min(paced, (earliest(bucket, n, ahead))))
end

-- It returns the time, and the bucket that binds. It may return too early a time for a caller that is well within its max_wait.
return function(place, list, cost, max_wait)
  local ahead = places.size > 0 and use('ahead')(place, list, cost) or nobody
  local paced = now + floor((ahead(nil, '#calls') + 1) * (use('pace').gap() or 0))
  local at, binding = now, nil
  for _, bucket in ipairs(list) do
    -- A caller that is pinned to a member also waits behind earlier waiters that are not pinned.
    if bucket.limit.kind == 'pool' and not bucket.options and list.others[1] then bucket.options = list.others end
    -- Dealing the calls ahead to a whole pool is much work, and the line's pace says as much.
    local is_in_time = bucket.id == '@pool:*' and paced > now and paced - now < max_wait / 2
    local time = bucket.paused and now or time_of(bucket, cost, is_in_time and 0 or ahead(bucket, bucket.limit.unit), paced)
    if time > at then at, binding = min(time, now + NEVER), bucket end
  end
  return at, binding
end
