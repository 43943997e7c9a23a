-- A producer gives a place in line to a task that it has scheduled in asynq,
-- or with no task asks whether it should.
-- luacheck: read globals ADMITTED bucket buckets_for DENIED limits now OVERFLOW parse_cost probe value_of

local places, lanes = use('places'), use('lanes')

-- full returns a leaky bucket that has no room, and whether the policy has any.
local function full(keys, cost, lane)
  local bounded = false
  for _, l in ipairs(limits) do
    if l.kind == 'leaky' then
      local b = bucket(l, value_of(keys, l.per))
      local queued = b.keyed and call('LLEN', lanes.key(lane)) or places.size
      if queued * (cost[l.unit] or 0) >= b.algorithm.queue(b) then return b end
      bounded = true
    end
  end
  return nil, bounded
end

return function(request)
  local keys, text, task, priority = request.keys, request.cost, request.name, request.priority
  local weight, left, pending = request.weight, request.left, request.pending
  local cost, lane, before = parse_cost(text), keys .. '!' .. priority, places.size
  if task ~= '-' and places.read(task) then return probe(DENIED, now) end
  local overflowing, bounded = full(keys, cost, lane)
  if overflowing then return probe(OVERFLOW, now, overflowing) end
  if task == '-' then
    local in_lane = call('LLEN', lanes.key(lane))
    local at, binding, name = lanes.wait_for(buckets_for(keys, cost, false), cost, before + pending, in_lane + pending)
    return probe((bounded or before > 0 or at - now > SECOND / 2) and DENIED or ADMITTED, at, binding, name)
  end
  local p = {
    task = task, since = 0, deferrals = 0, history = '-', cost = text, weight = tonumber(weight),
    deadline = left > 0 and now + left or 0, lane = lane,
  }
  places.add(p)
  lanes.append(p)
  return {verdict = DENIED, began = before == 0}
end
