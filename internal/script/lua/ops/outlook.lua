-- Tells a producer how long a new task would wait, or that a leaky bucket's queue is full.
-- luacheck: read globals buckets_for now parse_cost probe

local places = use('places')

return function(request)
  local place, cost = places.of(request, request.class), parse_cost(request.cost)
  local overflowing = use('waiters').overflowing(place, cost)
  if overflowing then return probe(OVERFLOW, now, overflowing) end
  local list = buckets_for(request.keys, cost, false)
  return probe(DENIED, use('pace').fallback(list, cost, places.size, use('lanes').length(place.lane)))
end
