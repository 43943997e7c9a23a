-- Where one task stands in line.
-- args    the task
-- result  nothing if it has no place; else a probe, then its wait so far, its
--         deferrals and about how many tasks are ahead of it

local places, lanes = use('places'), use('lanes')

return function(_, _, task)
  local p = places.read(task)
  if not p then return {} end
  local low = p.called and 0 or lanes.rank(p)
  local rivals = max(call('HLEN', lanes.WHERE) - 1, 0)
  local before = min(low + (low + 1) * rivals, places.size - 1)
  local cost = parse_cost(p.cost)
  local values = probe(DENIED, lanes.wait_for(buckets_for(match(p.lane, '^[^!]*'), cost, true), cost, before, low))
  values[7], values[8], values[9] = max(now - p.since, 0), p.deferrals, before
  return values
end
