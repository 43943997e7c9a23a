-- A budget holds up only the waiters that it has no room for. Such a waiter is dear. It is moved to a lane of its own
-- size, whose keys end in "&@dear=SIZE", so that the cheaper waiters behind it go on. A size is a power of two.
--
-- If the budget is spent for the waiter, that lane is parked apart until the next window, and is nobody's rival.
-- If calls in flight may yet give enough back, the lane is parked behind the budget, and only much cheaper waiters pass it.
-- luacheck: read globals label parse_cost

local places, lanes = use('places'), use('lanes')
local MUCH_CHEAPER = 16 -- by this factor. Waiters of nearer costs keep their order, or the dearer might never go
local LOOK_AHEAD = 8    -- how many of the waiters behind a front are looked at for a much cheaper one
local dear = {}

local function price_of(place) return parse_cost(place.cost)[MONEY] or 0 end

-- own_keys returns a lane's keys as its waiters gave them.
function dear.own_keys(lane)
  return match(lane.keys, '^(.*)&@dear=%d+$') or lane.keys
end

function dear.is_moved(lane) return dear.own_keys(lane) ~= lane.keys end

-- is_moved_from reports whether a lane is for the dear waiters of another.
function dear.is_moved_from(lane, other)
  return lane.class == other.class and lane.priority == other.priority and dear.own_keys(lane) == other.keys
end

-- move takes a waiter out of its lane, and puts it in the lane for its size. It keeps its arrival.
function dear.move(place)
  local lane, size = place.lane, 0
  while 2 ^ size < price_of(place) do size = size + 1 end
  use('waiters').remove(place)
  place.lane = places.lane(format('%s%s&@dear=%d!%s', lane.class, lane.keys, size, lane.priority))
  use('waiters').add(place)
end

local function spent_among(buckets, count, price)
  for i = 1, count do
    local bucket = buckets[i]
    if bucket.limit.unit == MONEY and not use('unsettled').may_fit(bucket, price) then
      return bucket, (bucket.algorithm.earliest(bucket, price, 0))
    end
  end
end

-- spent returns a budget that is spent for a cost, and when it has room again. In a pool, that
-- is also the budget of the member that has room first, if every member's is spent.
function dear.spent(list, cost)
  local price = cost[MONEY] or 0
  local budget, time = spent_among(list, list.own, price)
  if budget then return budget, time end
  for _, option in ipairs(list.options or {}) do
    local own, own_time = spent_among(option.own, #option.own, price)
    if not own then return nil end
    if not budget or own_time < time then budget, time = own, own_time end
  end
  return budget, time
end

-- apart returns a bucket that no other lane draws on, behind which a lane waits for a spent budget.
function dear.apart(lane, budget)
  return {id = '@spent:' .. lane.name, label = label(budget), limit = budget.limit, parks = true, algorithm = {}}
end

-- may_pass reports whether a cost is much cheaper than that of a lane's first waiter.
function dear.may_pass(cost, lane)
  local first = lanes.at(lane, 0)
  return first and cost[MONEY] * MUCH_CHEAPER <= price_of(first)
end

-- holds_up_cheaper reports whether a much cheaper waiter stands just behind a lane's front.
function dear.holds_up_cheaper(front)
  for index = 1, LOOK_AHEAD do
    local place = lanes.at(front.lane, index)
    if place == nil then return false end
    if place and price_of(place) * MUCH_CHEAPER <= price_of(front) then return price_of(front) > 0 end
  end
  return false
end

return dear
