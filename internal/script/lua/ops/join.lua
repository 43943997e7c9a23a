-- Gives a place to a task that waits in asynq. A task that already has an arrival is
-- being moved from a line in format version 1, and its place there is deleted.
-- luacheck: read globals key now parse_cost probe

local places, classes, waiters = use('places'), use('classes'), use('waiters')

return function(request)
  local place = places.of(request, classes.choose(request.class))
  if request.arrival > 0 and call('HDEL', key.limits('places'), place.name) == 0 or places.read(place.name) then
    return {verdict = DENIED}
  end
  local overflowing = request.arrival == 0 and waiters.overflowing(place, parse_cost(place.cost))
  if overflowing then return probe(OVERFLOW, now, overflowing) end
  local first_of_class = classes.get(place.lane.class).waiters == 0
  waiters.add(place)
  return {verdict = DENIED, first_of_class = first_of_class}
end
