-- Who is sure to go before a waiter: all at a higher priority, its own tenant's, and of each other tenant as many as it has
-- turns meanwhile. They are those that are ready, or are parked behind a bucket which is also the waiter's. sums.lua counts them.
-- luacheck: read globals now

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

-- newcomers_tickets is how many tickets a tenant spends up to the turn of a waiter that comes now.
local function newcomers_tickets(place, holders, in_lane)
  local own_tickets = 0
  for _, holder in ipairs(holders) do own_tickets = own_tickets + (use('sums').of_tenant(holder, place.lane)['#tickets'] or 0) end
  return max(own_tickets, in_lane * turns.step(place)) + turns.step(place)
end

-- It returns a function that gives how much of a unit, or of "#calls", goes first: for one of the
-- waiter's buckets, or with nil in all. rank is the waiter's in its lane, or nil for a waiter that has no place yet.
return function(place, list, cost, rank)
  local sums, lane = use('sums'), place.lane
  sums.require()
  local holders, in_lane = {sums.READY}, rank or use('lanes').length(lane)
  for _, bucket in ipairs(list) do
    if bucket.parks then holders[#holders + 1] = bucket.id end
  end
  local tickets = rank and (rank + 1) * turns.step(place) or newcomers_tickets(place, holders, in_lane)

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
    local each = unit == '#calls' and 1 or cost[unit] or 0
    local itself = rank and each or 0 -- a waiter that has a place is in the sums
    return min(floor(max((tally[unit] or 0) * part - itself, in_lane * each) + 0.001), 1e15)
  end
end
