-- How long a caller that came now would wait, by who would go before it: all at a
-- higher priority, its own tenant's, and of each other tenant as many as it has turns
-- meanwhile. The oldest SAMPLE lanes stand for the rest.
-- luacheck: read globals buckets_for key now parse_cost state

local places, classes, lanes, turns = use('places'), use('classes'), use('lanes'), use('turns')
local SAMPLE = 48

-- rivals lists the lanes that may go before a waiter, and how many lanes each stands for. It leaves
-- out those that nobody can start, and those that are parked behind a bucket which is not also its.
local function rivals(p, list)
  local is_own = {[''] = true}
  for _, b in ipairs(list) do is_own[b.id] = true end
  local found, names = {}, call('ZRANGE', key.line('oldest'), 0, SAMPLE - 1)
  local scale = #names == SAMPLE and call('ZCARD', key.line('oldest')) / SAMPLE or 1
  local function add(lane)
    local _, parked_behind = use('parking').position(lane)
    local can_go = (lane.class == p.lane.class or classes.is_live(lane.class)) and is_own[parked_behind or '']
    local first = can_go and lane.priority - p.lane.priority >= 0 and lanes.at(lane, 0)
    if first then found[#found + 1] = {first = first, length = lanes.length(lane)} end
  end
  add(p.lane)
  for _, name in ipairs(names) do
    if name ~= p.lane.name then add(places.lane(name)) end
  end
  return found, scale
end

-- ahead_of returns the cost that goes before a waiter, by bucket, and the number of calls.
local function ahead_of(p, list)
  local found, scale = rivals(p, list)
  local ahead, calls, tickets = {}, 0, turns.step(p)
  for _, r in ipairs(found) do
    if r.first.lane.turn == p.lane.turn then tickets = tickets + r.length * turns.step(r.first) end
  end
  local used = {} -- by tenant, the tickets that its other lanes have taken
  for _, r in ipairs(found) do
    local lane, n = r.first.lane, r.length
    if lane.turn ~= p.lane.turn then
      if lane.priority == p.lane.priority then
        local step = turns.step(r.first)
        n = min(n, floor((tickets - (used[lane.turn] or 0)) / step))
        used[lane.turn] = (used[lane.turn] or 0) + n * step
      end
      n = n * scale
    end
    local cost = parse_cost(r.first.cost)
    calls = calls + n
    for _, b in ipairs(buckets_for(lane.keys, cost, true)) do
      ahead[b.id] = min((ahead[b.id] or 0) + floor(n * (cost[b.limit.unit] or 0)), 1e15)
    end
  end
  return ahead, calls
end

-- It returns the time, and the bucket that binds.
return function(p, list, cost)
  local ahead, calls = ahead_of(p, list)
  local at, binding, gap = now, nil, use('pace').gap()
  for _, b in ipairs(list) do
    local unit = b.limit.unit
    -- One that needs a certain member also waits for those before it that can have any.
    if b.limit.kind == 'pool' and not b.options and list.others[1] then b.options = list.others end
    local open_ended = b.paused or b.algorithm.release and not state.took
    local time = open_ended and now or b.algorithm.earliest(b, cost[unit] or 0, ahead[b.id] or 0)
    if gap and unit ~= 'requests' and unit ~= '~' then
      -- Those ahead may use much less than their estimates, which the line's pace shows.
      time = min(time, max(now + floor((calls + 1) * gap), (b.algorithm.earliest(b, cost[unit] or 0, 0))))
    end
    if time > at then at, binding = min(time, now + NEVER), b end
  end
  return at, binding
end
