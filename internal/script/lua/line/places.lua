-- The line's record of each waiter, and the sums that go with it.
--
-- places   hash of waiter -> "since aside deferrals weight deadline history cost lane",
--          or "since lane" where the rest is as USUAL. A waiter that is set aside is in no lane
-- due      sorted set of waiters to look at by a time: a deadline, or the end of being
--          set aside; and of "#puller", for a pull that has not been confirmed
-- tenants  sorted set of tenants by how many wait
-- totals   hash of unit -> cost waiting
-- luacheck: read globals key now on_save put state value_of

local PLACES, DUE = key.line('places'), key.line('due')
local USUAL = ' 0 0 1 0 - - '

-- DEADLINE_LEAD is how long before its deadline a task is handed to a worker, to be told so.
local places = {size = call('HLEN', PLACES), DUE = DUE, DEADLINE_LEAD = 400000}
local described, tenants, totals = {}, {}, {}
local arrival

-- lane takes apart a lane's name, which is "class&keys!priority".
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

-- stamp returns the time, made later than every one before it.
function places.stamp()
  arrival = max(now, (arrival or state.arrival or 0) + 1)
  return arrival
end

-- of returns the place that a request describes, in a class.
function places.of(request, class)
  return {
    name = request.name, since = request.since, deferrals = request.deferrals, history = request.history,
    cost = request.cost, weight = request.weight, deadline = request.left > 0 and now + request.left or 0,
    lane = places.lane(class .. request.keys .. '!' .. request.priority),
  }
end

function places.decode(name, raw)
  local since, middle, lane = match(raw, '^(%d+)(.* )(%S+)')
  local p = {
    name = name, raw = raw, since = since + 0, lane = places.lane(lane),
    deferrals = 0, weight = 1, deadline = 0, history = '-', cost = '-',
  }
  if middle ~= ' ' then
    local aside, deferrals, weight, deadline, history, cost = match(middle, '^ (%d) (%d+) (%d+) (%d+) (%S+) (%S+)')
    p.aside, p.deferrals, p.weight, p.deadline = aside == '1', deferrals + 0, weight + 0, deadline + 0
    p.history, p.cost = history, cost
  end
  return p
end

function places.read(name)
  local raw = places.size > 0 and call('HGET', PLACES, name)
  return raw and places.decode(name, raw)
end

local function count(p, sign)
  tenants[p.lane.tenant] = (tenants[p.lane.tenant] or 0) + sign
  if p.cost ~= '-' then
    for unit, n in string.gmatch(p.cost, '([^,=]+)=(%d+)') do totals[unit] = (totals[unit] or 0) + sign * n end
  end
  use('classes').count(p.lane.class, sign)
  places.size = places.size + sign
end

-- add stores a place. A waiter is set aside until a time, if one is given.
function places.add(p, aside_until)
  if p.since == 0 then p.since = places.stamp() end
  p.aside = aside_until ~= nil
  local middle = format(' %d %d %d %d %s %s ', p.aside and 1 or 0, p.deferrals, p.weight, p.deadline, p.history, p.cost)
  call('HSET', PLACES, p.name, format('%d%s%s', p.since, middle == USUAL and ' ' or middle, p.lane.name))
  local due = min(aside_until or math.huge, p.deadline > 0 and p.deadline - places.DEADLINE_LEAD or math.huge)
  if due < math.huge then call('ZADD', DUE, format('%d', due), p.name) end
  count(p, 1)
end

-- remove leaves the waiter's entry in its lane.
function places.remove(p)
  call('HDEL', PLACES, p.name)
  if p.aside or p.deadline > 0 then call('ZREM', DUE, p.name) end
  count(p, -1)
end

on_save(function()
  if arrival then put('arrival', format('%d', arrival)) end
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
