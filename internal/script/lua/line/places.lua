-- A place is the line's record of one waiter. This file keeps the places, and the sums that go with them.
-- A waiter that is set aside keeps its place, but is in no lane until a given time.
--
-- places   hash of waiter -> "arrival aside deferrals weight deadline history cost lane",
--          or "arrival lane" where the rest is as USUAL
-- due      sorted set of waiters, scored by when to look at each: near its deadline, or when it is no longer
--          set aside. It also has "#puller" for each pull that has not been confirmed
-- tenants  sorted set of tenants by how many wait
-- totals   hash of unit -> cost waiting
-- luacheck: read globals key now on_save put state value_of

local PLACES, DUE = key.line('places'), key.line('due')
local USUAL = ' 0 0 1 0 - - '

local places = {size = call('HLEN', PLACES), DUE = DUE}
places.size_at_start = places.size
local described, tenants, totals = {}, {}, {}
local last_stamp

-- lane takes apart a lane's name, which is "class&keys!priority". It returns the same table for the same name.
-- lane.turn names the tenant's ticket at that priority.
function places.lane(name)
  local lane = described[name]
  if not lane then
    local class, keys, priority = match(name, '^([^&!]*)([^!]*)!(.*)')
    local tenant = value_of(keys, 'tenant')
    lane = {name = name, class = class, keys = keys, priority = priority, tenant = tenant, turn = tenant .. '!' .. priority}
    described[name] = lane
  end
  return lane
end

-- stamp returns the time now, moved on so that no two stamps are equal.
function places.stamp()
  last_stamp = max(now, (last_stamp or state.arrival or 0) + 1)
  return last_stamp
end

-- of returns the place that a request describes, in a class.
function places.of(request, class)
  return {
    name = request.name, arrival = request.arrival, deferrals = request.deferrals, history = request.history,
    cost = request.cost, weight = request.weight, deadline = request.time_left > 0 and now + request.time_left or 0,
    lane = places.lane(class .. request.keys .. '!' .. request.priority),
  }
end

function places.decode(name, raw)
  local arrival, middle, lane = match(raw, '^(%d+)(.* )(%S+)')
  local place = {
    name = name, raw = raw, arrival = arrival + 0, lane = places.lane(lane),
    deferrals = 0, weight = 1, deadline = 0, history = '-', cost = '-',
  }
  if middle ~= ' ' then
    local aside, deferrals, weight, deadline, history, cost = match(middle, '^ (%d) (%d+) (%d+) (%d+) (%S+) (%S+)')
    place.aside, place.deferrals, place.weight, place.deadline = aside == '1', deferrals + 0, weight + 0, deadline + 0
    place.history, place.cost = history, cost
  end
  return place
end

function places.read(name)
  local raw = places.size > 0 and call('HGET', PLACES, name)
  return raw and places.decode(name, raw)
end

-- touch notes a lane whose waiters or whose parking may have changed, for sums.lua. take_touched lists those lanes, once.
local touched_lanes = {}
function places.touch(lane)
  if not lane.is_touched then touched_lanes[#touched_lanes + 1], lane.is_touched = lane, true end
end

function places.take_touched()
  local list = touched_lanes
  for _, lane in ipairs(list) do lane.is_touched = nil end
  touched_lanes = {}
  return list
end

local function count(place, sign)
  places.touch(place.lane)
  tenants[place.lane.tenant] = (tenants[place.lane.tenant] or 0) + sign
  if place.cost ~= '-' then
    for unit, n in string.gmatch(place.cost, '([^,=]+)=(%d+)') do totals[unit] = (totals[unit] or 0) + sign * n end
  end
  use('classes').count(place.lane.class, sign)
  places.size = places.size + sign
end

-- add stores a place. A waiter is set aside until a time, if one is given.
function places.add(place, aside_until)
  if place.arrival == 0 then place.arrival = places.stamp() end
  place.aside = aside_until ~= nil
  local middle = format(' %d %d %d %d %s %s ',
    place.aside and 1 or 0, place.deferrals, place.weight, place.deadline, place.history, place.cost)
  call('HSET', PLACES, place.name, format('%d%s%s', place.arrival, middle == USUAL and ' ' or middle, place.lane.name))
  local due = min(aside_until or math.huge, place.deadline > 0 and place.deadline - DEADLINE_LEAD or math.huge)
  if due < math.huge then call('ZADD', DUE, format('%d', due), place.name) end
  count(place, 1)
end

-- remove deletes a place. The waiter's entry stays in its lane, until it is popped or dropped.
function places.remove(place)
  call('HDEL', PLACES, place.name)
  if place.aside or place.deadline > 0 then call('ZREM', DUE, place.name) end
  count(place, -1)
end

on_save(function()
  if state.sums then use('sums').update() end
  if last_stamp then put('arrival', format('%d', last_stamp)) end
  for tenant, n in pairs(tenants) do
    if n ~= 0 and call('ZINCRBY', key.line('tenants'), n, tenant) + 0 <= 0 then call('ZREM', key.line('tenants'), tenant) end
  end
  for unit, n in pairs(totals) do
    if n ~= 0 and call('HINCRBY', key.line('totals'), unit, format('%d', n)) <= 0 then
      call('HDEL', key.line('totals'), unit)
    end
  end
end)

return places
