-- Where one task stands in line.
-- luacheck: read globals buckets_for DENIED now parse_cost probe

local places, lanes = use('places'), use('lanes')

return function(request)
  local p = places.read(request.name)
  if not p then return {} end
  local low = p.called and 0 or lanes.rank(p)
  local rivals = max(call('HLEN', lanes.WHERE) - 1, 0)
  local before = min(low + (low + 1) * rivals, places.size - 1)
  local cost = parse_cost(p.cost)
  local values = probe(DENIED, lanes.wait_for(buckets_for(match(p.lane, '^[^!]*'), cost, true), cost, before, low))
  values.waited, values.deferrals, values.ahead = max(now - p.since, 0), p.deferrals, before
  return values
end
