-- A worker asks whether a task may run. The task is admitted, or takes or
-- keeps a place in line.
-- luacheck: read globals ADMITTED buckets_for charge decide DENIED now parse_cost paused prefix probe tightest
-- luacheck: read globals too_large TOO_LARGE

local places, permit = use('places'), use('permit')
local CALLED_SLEEP, BEAT = 300000, 25000

-- open_to reports whether a newcomer can go without passing anyone that it
-- competes with, and what the called tasks have first claim to.
local function open_to(list)
  if places.size == 0 then return true end
  if call('EXISTS', prefix .. 'ready') == 1 or call('HLEN', places.CALLED) > 32 then return false end
  for _, b in ipairs(list) do
    if b.keyed and call('ZSCORE', prefix .. 'parked', b.id) then return false end
  end
  return true, (places.expected())
end

-- on_the_beat delays a call to the next beat, if every limit saves up what it
-- gains meanwhile. Calls that go together cost Redis and the worker much less.
local function on_the_beat(list, cost, at)
  for _, b in ipairs(list) do
    if not b.algorithm.saves or not b.algorithm.saves(b, cost[b.limit.unit] or 0, 3 * BEAT) then return at end
  end
  return at + (-at) % BEAT
end

local function answer(values, list, at, p)
  permit.extend(values, list, at)
  local since = p.since > 0 and p.since or now
  values.since, values.waited, values.deferrals, values.history = since, max(at - since, 0), p.deferrals, p.history
  return values
end

return function(request)
  local keys, text, task, id, mode = request.keys, request.cost, request.name, request.id, request.mode
  local longest, priority, weight, left, sit_out = request.max_wait, request.priority, request.weight, request.left, request.sit_out
  local since, deferrals, history = request.since, request.deferrals, request.history
  local cost = parse_cost(text)
  local list = buckets_for(keys, cost, true)
  permit.release(list, id)

  local p = {
    task = task, since = tonumber(since), deferrals = tonumber(deferrals), history = history, cost = text,
    weight = tonumber(weight), deadline = left > 0 and now + left or 0, lane = keys .. '!' .. priority,
  }
  local old = places.read(task)
  local has_turn = mode ~= 'new'
  if old then
    has_turn = call('HDEL', places.CALLED, task) == 1 or old.called or has_turn
    if mode == 'new' then p.since, p.deferrals, p.history = old.since, old.deferrals, old.history end
    places.remove(old)
  end

  local large = too_large(list, cost)
  if large then return answer(probe(TOO_LARGE, now, large), list, now, p) end

  local open, ahead = has_turn and mode ~= 'back', nil
  if not has_turn and not old then open, ahead = open_to(list) end
  if open and not paused then
    local at, binding, firm = decide(list, cost, ahead)
    if firm and at - now <= (has_turn and CALLED_SLEEP or tonumber(longest)) and (p.deadline == 0 or at < p.deadline) then
      if ahead then at = decide(list, cost) end
      if has_turn and at > now and p.deadline == 0 then at = on_the_beat(list, cost, at) end
      charge(list, cost, at, id)
      return answer(probe(ADMITTED, at, binding or tightest(list, cost)), list, at, p)
    end
  end

  local lanes = use('lanes')
  local before, in_lane = 0, 0
  p.deferrals = p.deferrals + 1
  if sit_out > 0 then
    p.called = true
    places.add(p, now + sit_out)
    return answer(probe(DENIED, now + sit_out, nil, '@cooldown'), list, now, p)
  elseif has_turn then
    places.add(p)
    lanes.restore(p)
  elseif old and old.lane == p.lane then
    before, in_lane = places.size, call('LLEN', lanes.key(p.lane))
    places.add(p)
    lanes.mend(p)
  else
    before = places.size
    places.add(p)
    in_lane = lanes.append(p) - 1
  end
  return answer(probe(DENIED, lanes.wait_for(list, cost, before, in_lane)), list, now, p)
end
