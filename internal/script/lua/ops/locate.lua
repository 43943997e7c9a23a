-- Where one waiter stands in line.
-- luacheck: read globals buckets_for DENIED now parse_cost probe

local places = use('places')

return function(request)
  local p = places.read(request.name)
  if not p then return {} end
  local rank = p.aside and 0 or use('lanes').rank(p)
  local before = use('lanes').before(rank)
  local cost = parse_cost(p.cost)
  local reply = probe(DENIED, use('pace').fallback(buckets_for(p.lane.keys, cost, true), cost, before, rank))
  reply.waited, reply.deferrals, reply.ahead = max(now - p.since, 0), p.deferrals, before
  return reply
end
