-- The line's record of each waiting task, and the totals that go with it.
--
-- places   hash of task -> "since called deferrals weight deadline history cost lane",
--          or "since lane" where the rest is as USUAL
-- called   hash of task -> "time worker cost lane", for calls not yet answered
-- due      sorted set of tasks to look at by a time: a deadline, or a missed call
-- tenants  sorted set of tenants by tasks waiting
-- totals   hash of unit -> cost waiting
-- luacheck: read globals buckets_for now parse_cost prefix put state value_of worker

local KEY, CALLED, DUE = prefix .. 'places', prefix .. 'called', prefix .. 'due'
local DEADLINE_LEAD = 400000
local USUAL = ' 0 0 1 0 - - '

local places = {size = call('HLEN', KEY), KEY = KEY, CALLED = CALLED, DUE = DUE}
local tenants, totals, shrunk = {}, {}, false

local function count(place, sign)
  local tenant = value_of(match(place.lane, '^[^!]*'), 'tenant')
  tenants[tenant] = (tenants[tenant] or 0) + sign
  if place.cost ~= '-' then
    for unit, n in string.gmatch(place.cost, '([^,=]+)=(%d+)') do totals[unit] = (totals[unit] or 0) + sign * n end
  end
  places.size = places.size + sign
end

function places.read(task)
  local raw = places.size > 0 and call('HGET', KEY, task)
  if not raw then return nil end
  local since, middle, lane = match(raw, '^(%d+)(.* )(%S+)')
  local called, deferrals, weight, deadline, history, cost =
    match(middle == ' ' and USUAL or middle, '^ (%d) (%d+) (%d+) (%d+) (%S+) (%S+)')
  return {
    task = task, since = tonumber(since), called = called == '1', deferrals = tonumber(deferrals),
    weight = tonumber(weight), deadline = tonumber(deadline), history = history, cost = cost, lane = lane,
  }
end

function places.write(p)
  local middle = format(' %d %d %d %d %s %s ', p.called and 1 or 0, p.deferrals, p.weight, p.deadline, p.history, p.cost)
  call('HSET', KEY, p.task, format('%d%s%s', p.since, middle == USUAL and ' ' or middle, p.lane))
end

-- look_at has the task brought back at a time, or just before its deadline if
-- that is sooner.
function places.look_at(p, time)
  if p.deadline > 0 then
    local last_chance = p.deadline - DEADLINE_LEAD
    time = min(time or last_chance, last_chance > now and last_chance or p.deadline)
  end
  if time then call('ZADD', DUE, format('%d', time), p.task) end
end

function places.add(p, time)
  if p.since == 0 then
    p.since = max(now, (state.arrival or 0) + 1)
    put('arrival', format('%d', p.since))
  end
  places.write(p)
  places.look_at(p, time)
  count(p, 1)
end

-- remove leaves the task's entry in its lane, which skips it when it gets there.
function places.remove(p)
  call('HDEL', KEY, p.task)
  if p.called or p.deadline > 0 then call('ZREM', DUE, p.task) end
  count(p, -1)
  shrunk = true
end

-- expect adds a called task's cost to what goes ahead of everyone else.
function places.expect(ahead, list, cost, mine)
  for _, b in ipairs(list) do
    if mine or b.limit.per ~= 'worker' then ahead[b] = (ahead[b] or 0) + (cost[b.limit.unit] or 0) end
  end
end

-- expected sums up the called tasks that are on their way. One that has not
-- come within a second stops counting; it keeps its turn, and is called again.
function places.expected()
  local ahead, waiting = {}, 0
  local fields = call('HGETALL', CALLED)
  for i = 1, #fields, 2 do
    local time, caller, text, keys = match(fields[i + 1], '(%d+) (%S+) (%S+) ([^!]*)')
    if now - time < SECOND then
      local cost = parse_cost(text)
      places.expect(ahead, buckets_for(keys, cost, true), cost, caller == worker)
      waiting = waiting + 1
    else
      call('HDEL', CALLED, fields[i])
      local p = places.read(fields[i])
      if p then
        p.called = true
        places.write(p)
        places.look_at(p, now)
      end
    end
  end
  return ahead, waiting
end

function places.save()
  for tenant, n in pairs(tenants) do
    if n ~= 0 and tonumber(call('ZINCRBY', prefix .. 'tenants', n, tenant)) <= 0 then
      call('ZREM', prefix .. 'tenants', tenant)
    end
  end
  for unit, n in pairs(totals) do
    if n ~= 0 then call('HINCRBY', prefix .. 'totals', unit, format('%d', n)) end
  end
  if places.size == 0 and (shrunk or places.sweep) then
    call('UNLINK', prefix .. 'tenants', prefix .. 'totals', CALLED, DUE)
  end
end

return places
