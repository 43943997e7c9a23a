-- A producer gives a place in line to a task that it has scheduled in asynq,
-- or with no task asks whether it should.
-- args    the task or '-', priority, weight, time to its deadline (0 for none),
--         and how many tasks asynq has pending
-- result  a probe: denied if the task is, or would be, in line, though only the
--         latter has a wait; overflow if a leaky bucket's queue is full; then 1
--         if this task began the line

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

return function(keys, text, args)
  local task, priority, weight, left, pending = match(args, '(%S+) (%S+) (%d+) (%d+) (%d+)')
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
    deadline = left ~= '0' and now + left or 0, lane = lane,
  }
  places.add(p)
  lanes.append(p)
  return {DENIED, 0, 0, 0, 0, '', before == 0 and 1 or 0}
end
