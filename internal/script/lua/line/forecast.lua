-- How long a caller that came now would wait, by who would go before it: all at a
-- higher priority, its own tenant's, and of each other tenant as many as it has turns
-- meanwhile. The oldest SAMPLE lanes stand for the rest.
-- luacheck: read globals buckets_for key now parse_cost state

local places, classes, lanes, turns = use('places'), use('classes'), use('lanes'), use('turns')
local SAMPLE = 48

-- rivals lists the lanes that may go before a waiter, and how many lanes each stands for. It leaves
-- out those that nobody can start, and those that are parked behind a bucket which is not also its.
local function rivals(place, list)
  local is_own = {[''] = true}
  for _, bucket in ipairs(list) do is_own[bucket.id] = true end
  local found, names = {}, call('ZRANGE', key.line('oldest'), 0, SAMPLE - 1)
  local scale = #names == SAMPLE and call('ZCARD', key.line('oldest')) / SAMPLE or 1
  local function add(lane)
    local _, parked_behind = use('parking').spot_of(lane)
    local can_go = (lane.class == place.lane.class or classes.is_live(lane.class)) and is_own[parked_behind or '']
    local first = can_go and lane.priority - place.lane.priority >= 0 and lanes.at(lane, 0)
    if first then found[#found + 1] = {first = first, length = lanes.length(lane)} end
  end
  add(place.lane)
  for _, name in ipairs(names) do
    if name ~= place.lane.name then add(places.lane(name)) end
  end
  return found, scale
end

-- ahead_of returns the cost that goes before a waiter, by bucket, and the number of calls.
local function ahead_of(place, list)
  local found, scale = rivals(place, list)
  local ahead, calls, tickets = {}, 0, turns.step(place)
  for _, r in ipairs(found) do
    if r.first.lane.turn == place.lane.turn then tickets = tickets + r.length * turns.step(r.first) end
  end
  local used = {} -- by tenant, the tickets that its other lanes have taken
  for _, r in ipairs(found) do
    local lane, n = r.first.lane, r.length
    if lane.turn ~= place.lane.turn then
      if lane.priority == place.lane.priority then
        local step = turns.step(r.first)
        n = min(n, floor((tickets - (used[lane.turn] or 0)) / step))
        used[lane.turn] = (used[lane.turn] or 0) + n * step
      end
      n = n * scale
    end
    local cost = parse_cost(r.first.cost)
    calls = calls + n
    for _, bucket in ipairs(buckets_for(lane.keys, cost, true)) do
      ahead[bucket.id] = min((ahead[bucket.id] or 0) + floor(n * (cost[bucket.limit.unit] or 0)), 1e15)
    end
  end
  return ahead, calls
end

-- It returns the time, and the bucket that binds.
return function(place, list, cost)
  local ahead, calls = ahead_of(place, list)
  local at, binding, gap = now, nil, use('pace').gap()
  for _, bucket in ipairs(list) do
    local unit = bucket.limit.unit
    -- A caller that is pinned to a member also waits behind earlier waiters that are not pinned.
    if bucket.limit.kind == 'pool' and not bucket.options and list.others[1] then bucket.options = list.others end
    local open_ended = bucket.paused or bucket.algorithm.release and not state.took
    -- The waiters ahead reserve far more of a budget than they will spend, so they do not count there.
    local goes_first = unit ~= MONEY and ahead[bucket.id] or 0
    local time = open_ended and now or bucket.algorithm.earliest(bucket, cost[unit] or 0, goes_first)
    if gap and unit ~= 'requests' and unit ~= SLOTS then
      -- Those ahead may use much less than their estimates, which the line's pace shows.
      time = min(time, max(now + floor((calls + 1) * gap), (bucket.algorithm.earliest(bucket, cost[unit] or 0, 0))))
    end
    if time > at then at, binding = min(time, now + NEVER), bucket end
  end
  return at, binding
end
