-- Puts waiters in the line and takes them out, keeping the places, lanes, turns and parking in step.
-- luacheck: read globals bucket_of limits

local places, lanes = use('places'), use('lanes')
local waiters = {}

local function open_lane(place)
  use('turns').enter(place)
  use('ready').add_lane(place.lane)
end

-- add puts a waiter last in its lane or, if it already has an arrival, in that order.
-- It returns how many waiters are before it in the lane.
function waiters.add(place)
  local arrived = place.arrival > 0
  places.add(place)
  local rank, new
  if arrived then
    rank, new = lanes.insert(place)
    if rank == 0 and not new then use('parking').look_again(place.lane) end
  else
    rank = lanes.append(place) - 1
    new = rank == 0
  end
  if new then open_lane(place) end
  return rank
end

-- keep stores the place of a task that came back by its delay, and repairs whatever Redis has lost of the task's lane.
function waiters.keep(place)
  places.add(place)
  if lanes.may_lack(place) then
    local _, lane_is_new = lanes.insert(place)
    if lane_is_new then use('turns').enter(place) end
  end
  use('parking').repair(place.lane)
end

function waiters.remove(place)
  places.remove(place)
  if place.aside then return end
  local parking = use('parking')
  -- Callers may come and go while their lane stands still, so their dead entries would pile up. Their lanes are short.
  if use('classes').of_callers(place.lane.class) then lanes.erase(place) end
  local first = lanes.first(place.lane)
  if first == nil then
    parking.remove_lane(place.lane)
    use('turns').exit(place.lane)
  elseif not first or first.arrival > place.arrival then
    parking.look_again(place.lane)
  end
end

-- overflowing returns a leaky bucket whose queue has no room for a waiter.
function waiters.overflowing(place, cost)
  for _, limit in ipairs(limits) do
    local bucket = limit.kind == 'leaky' and not limit.member and bucket_of(limit, place.lane.keys)
    if bucket then
      local queued = bucket.keyed and lanes.length(place.lane) or places.size
      local line_is_full = queued * (cost[limit.unit] or 0) >= bucket.algorithm.queue(bucket)
      if line_is_full or bucket.algorithm.overflows(bucket) then return bucket end
    end
  end
end

return waiters
