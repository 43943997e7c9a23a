-- Lists the waiters that are held up, behind a page of the buckets that have parked lanes.
-- The buckets that are due last come first, since those are the ones that have no room for long.
-- luacheck: read globals buckets_for key parse_cost state

local lanes, parking, causes = use('lanes'), use('parking'), use('causes')
local PAGE, LANES = 50, 1000 -- how many buckets one run looks at, and how many lanes it counts
local OLDEST = 32

local function cause_of(lane)
  local first = lanes.at(lane, 0)
  local cost = parse_cost(first and first.cost or '-')
  return causes.of(buckets_for(lane.keys, cost, true), cost)
end

-- between_trials lists the causes of the oldest lanes that have been promoted for a trial, and are not parked again yet.
local function between_trials()
  local found = {}
  for _, name in ipairs(call('ZRANGE', key.line('oldest'), 0, OLDEST - 1)) do
    local lane = use('places').lane(name)
    local _, parked_behind = parking.spot_of(lane)
    local cause = (parked_behind or '') == '' and cause_of(lane)
    if cause and cause.wait == 0 then
      cause.waiting = lanes.length(lane)
      found[#found + 1] = cause
    end
  end
  return found
end

return function(request)
  if state.masks then use('scopes').see_as_pullers() end
  local ids = call('ZREVRANGE', key.line('parked'), request.from, request.from + PAGE - 1)
  local found, lanes_left = state.masks and request.from == 0 and between_trials() or {}, LANES
  for _, id in ipairs(ids) do
    local lane = parking.first_lane_behind(id)
    local cause = lane and cause_of(lane)
    if cause then
      local waiting, counted, is_partial = parking.count_behind(id, max(lanes_left, 1))
      cause.waiting, cause.partial = waiting, is_partial
      found[#found + 1], lanes_left = cause, lanes_left - counted
    end
  end
  return {causes = found, next = #ids == PAGE and request.from + PAGE or 0}
end
