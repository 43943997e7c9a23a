-- Where one waiter stands in line.
-- luacheck: read globals buckets_for now parse_cost probe

local places = use('places')

return function(request)
  local place = places.read(request.name)
  if not place then return {} end
  local rank = place.aside and 0 or use('lanes').rank(place)
  local before = use('lanes').before(rank)
  local cost = parse_cost(place.cost)
  local reply = probe(DENIED, use('pace').fallback(buckets_for(place.lane.keys, cost, true), cost, before, rank))
  reply.waited, reply.deferrals, reply.ahead = max(now - place.arrival, 0), place.deferrals, before
  return reply
end
