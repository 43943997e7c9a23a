-- The least time that a caller who came now would wait, by who is sure to go before it: all at a higher priority, its own
-- tenant's, and of each other tenant as many as it has turns meanwhile. They are those that are ready, or are parked
-- behind a bucket which is also the caller's. sums.lua counts them.
-- luacheck: read globals now parse_cost

local places, classes, turns = use('places'), use('classes'), use('turns')

local function add_part(total, tally, part)
  for unit, n in pairs(tally) do total[unit] = (total[unit] or 0) + n * part end
end

-- startable_part is the part of so many calls that is surely not in a class which nobody can start.
local function startable_part(calls, own_class)
  local startable = min(calls, places.size)
  for _, class in ipairs(classes.all) do
    if class.live_until <= now and class.name ~= own_class then startable = startable - class.waiters end
  end
  return calls > 0 and max(startable, 0) / calls or 0
end

-- ahead_of returns the tally of those who go before a waiter: in all, and for each of its keyed buckets.
local function ahead_of(place, list, cost)
  local sums, lane = use('sums'), place.lane
  sums.require()
  local holders, own_lane = {sums.READY}, use('lanes').length(lane)
  for _, bucket in ipairs(list) do
    if bucket.parks then holders[#holders + 1] = bucket.id end
  end
  local own_tickets = 0
  for _, holder in ipairs(holders) do own_tickets = own_tickets + (sums.of_tenant(holder, lane)['#tickets'] or 0) end
  local tickets = max(own_tickets, own_lane * turns.step(place)) + turns.step(place)

  local all, by_holder = {}, {}
  for _, holder in ipairs(holders) do
    by_holder[holder] = {}
    for _, bin in ipairs(sums.bins(holder)) do
      local tally, part = bin.tally, bin.priority > lane.priority + 0 and 1 or 0
      if bin.priority == lane.priority + 0 then part = min(tickets * tally['#tenants'] / max(tally['#tickets'], 1), 1) end
      add_part(by_holder[holder], tally, part)
      add_part(all, tally, part)
    end
  end
  local part = startable_part(all['#calls'] or 0, lane.class)
  return function(bucket, unit)
    local tally = bucket and bucket.keyed and by_holder[bucket.id] or all
    local in_own_lane = own_lane * (unit == '#calls' and 1 or cost[unit] or 0)
    return min(floor(max((tally[unit] or 0) * part, in_own_lane) + 0.001), 1e15)
  end
end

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
  local ahead = places.size > 0 and ahead_of(place, list, cost) or nobody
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
