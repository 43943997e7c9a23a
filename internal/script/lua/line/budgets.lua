-- A budget holds up only the waiters that it has no room for. Such a waiter is moved out of its lane, into
-- one whose keys have one more at their end, so that the cheaper waiters behind it go on:
--
-- &@over_budget=SIZE  The budget is spent for these waiters, whose prices are up to 2^SIZE. The lane is parked
--                     alone until the next window, and is nobody's rival.
-- &@awaits_refunds=1  Calls in flight may yet give enough back. The lane is parked behind the budget,
--                     and only waiters that cannot delay it pass it.
-- luacheck: read globals key label parse_cost

local places, lanes, unsettled = use('places'), use('lanes'), use('unsettled')
local LOOK_AHEAD = 8 -- how many of the waiters behind a front are looked at, besides the lane's last
local budgets = {}

local function price_of(place) return parse_cost(place.cost)[MONEY] or 0 end

-- own_keys returns a lane's keys as its waiters gave them.
function budgets.own_keys(lane)
  return match(lane.keys, '^(.*)&@over_budget=%d+$') or match(lane.keys, '^(.*)&@awaits_refunds=1$') or lane.keys
end

function budgets.is_over_budget(lane) return match(lane.keys, '&@over_budget=%d+$') ~= nil end

-- is_moved_from reports whether a lane has waiters that were moved out of another.
function budgets.is_moved_from(lane, other)
  return lane.class == other.class and lane.priority == other.priority and budgets.own_keys(lane) == other.keys
end

-- move puts a waiter in the lane with one more key. It keeps its arrival.
local function move(place, extra_key)
  local lane = place.lane
  use('waiters').remove(place)
  place.lane = places.lane(lane.class .. budgets.own_keys(lane) .. extra_key .. '!' .. lane.priority)
  use('waiters').add(place)
end

function budgets.move_over_budget(place)
  local size = 0
  while 2 ^ size < price_of(place) do size = size + 1 end
  move(place, format('&@over_budget=%d', size))
end

function budgets.move_to_await_refunds(place) move(place, '&@awaits_refunds=1') end

local function spent_among(buckets, count, price)
  for i = 1, count do
    local bucket = buckets[i]
    if bucket.limit.unit == MONEY and not unsettled.may_fit(bucket, price) then
      return bucket, (bucket.algorithm.earliest(bucket, price, 0))
    end
  end
end

-- spent returns a budget that is spent for a cost, and when it has room again. In a pool, that
-- is also the budget of the member that has room first, if every member's is spent.
function budgets.spent(list, cost)
  local price = cost[MONEY] or 0
  local budget, time = spent_among(list, list.own, price)
  if budget then return budget, time end
  for _, option in ipairs(list.options or {}) do
    local buckets = use('members').own(option)
    local own, own_time = spent_among(buckets, #buckets, price)
    if not own then return nil end
    if not budget or own_time < time then budget, time = own, own_time end
  end
  return budget, time
end

-- private_bucket returns a bucket that no other lane draws on, behind which a lane waits for a spent budget.
function budgets.private_bucket(lane, budget)
  return {id = '@spent:' .. lane.name, label = label(budget), limit = budget.limit, parks = true, algorithm = {}}
end

-- most_to_pass is the highest price that may pass a waiter which awaits refunds. It is an equal share, among the calls
-- in flight and one more, of what the budget has beyond the waiter's price. So those that pass leave the waiter its room.
-- They must also fit now, and cost under half as much, so that waiters of like prices keep their order.
local function most_to_pass(budget, waiter)
  local free = budget.algorithm.level(budget)
  local beyond = free + unsettled.reserved(budget) - price_of(waiter)
  return min(beyond / (call('ZCARD', key.line('unsettled', budget.id)) + 1), free, price_of(waiter) / 2)
end

-- may_pass reports whether a cost may pass a lane that is parked behind a budget.
function budgets.may_pass(budget, cost, lane)
  local first = lanes.at(lane, 0)
  return first and cost[MONEY] <= most_to_pass(budget, first)
end

-- holds_up_cheaper reports whether a waiter that could pass a lane's front stands just behind it, or last in its lane.
function budgets.holds_up_cheaper(budget, front)
  if budgets.own_keys(front.lane) ~= front.lane.keys then return false end
  local most, last = most_to_pass(budget, front), lanes.length(front.lane) - 1
  if most <= 0 then return false end
  for index = 1, min(LOOK_AHEAD + 1, last) do
    local place = lanes.at(front.lane, index > LOOK_AHEAD and last or index)
    if place and price_of(place) <= most then return true end
  end
  return false
end

return budgets
