-- A producer gives a place in line to a task that it has scheduled in asynq,
-- or with no task asks whether it should.
-- args    the task or '-', priority, weight, time to its deadline (0 for none),
--         and how many tasks asynq has pending
-- result  a probe: denied if the task is, or would be, in line; overflow if a
--         leaky bucket's queue is full; then 1 if this task began the line

local places, lanes = use('places'), use('lanes')

return function(keys, text, args)
  local task, priority, weight, left, pending = match(args, '(%S+) (%S+) (%d+) (%d+) (%d+)')
  local cost, lane = parse_cost(text), keys .. '!' .. priority
  local list = buckets_for(keys, cost, false)
  local in_lane, bounded = call('LLEN', lanes.key(lane)), false
  local joined = task ~= '-' and places.read(task)
  for _, b in ipairs(list) do
    if b.algorithm.queue and not joined then
      local n = cost[b.limit.unit] or 0
      if (b.keyed and in_lane or places.size) * n >= b.algorithm.queue(b) then return probe(OVERFLOW, now, b) end
      bounded = true
    end
  end
  if task == '-' then
    local at, binding, name = lanes.wait_for(list, cost, places.size + pending, in_lane + pending)
    local needed = bounded or places.size > 0 or at - now > SECOND
    return probe(needed and DENIED or ADMITTED, at, binding, name)
  end
  local before = places.size
  if not joined then
    local p = {
      task = task, since = 0, deferrals = 0, history = '-', cost = text, weight = tonumber(weight),
      deadline = left ~= '0' and now + left or 0, lane = lane,
    }
    places.add(p)
    lanes.append(p)
  end
  local values = probe(DENIED, lanes.wait_for(list, cost, before, in_lane))
  values[7] = before == 0 and 1 or 0
  return values
end
