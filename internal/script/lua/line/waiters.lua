-- Puts waiters in the line and takes them out, keeping its parts in step.
-- luacheck: read globals get_bucket limits value_of

local places, lanes = use('places'), use('lanes')
local waiters = {}

local function open_lane(place)
  use('turns').enter(place)
  use('ready').add_lane(place.lane)
end

-- add gives a waiter its place: the last, or by its arrival if it has one. It
-- returns how many are before it in its lane.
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

-- keep stores the place of a task that came back by its delay, and makes sure that it is still in its lane.
function waiters.keep(place)
  places.add(place)
  if lanes.may_lack(place) and select(2, lanes.insert(place)) then use('turns').enter(place) end
  use('parking').repair(place.lane)
end

function waiters.remove(place)
  places.remove(place)
  if place.aside then return end
  local parking = use('parking')
  -- Callers come and go while a lane stands still, and their lanes are short.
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
    if limit.kind == 'leaky' and not limit.member then
      local bucket = get_bucket(limit, value_of(place.lane.keys, limit.per))
      local queued = bucket.keyed and lanes.length(place.lane) or places.size
      if queued * (cost[limit.unit] or 0) >= bucket.algorithm.queue(bucket) or bucket.algorithm.overflows(bucket) then return bucket end
    end
  end
end

return waiters
