-- Gives a place to a task that waits in asynq. One that has an arrival comes
-- from a line in format version 1, and leaves its place there.
-- luacheck: read globals DENIED key now OVERFLOW parse_cost probe

local places, classes, waiters = use('places'), use('classes'), use('waiters')

return function(request)
  local p = places.of(request, classes.choose(request.class))
  if request.since > 0 and call('HDEL', key.limits('places'), p.name) == 0 or places.read(p.name) then
    return {verdict = DENIED}
  end
  local overflowing = request.since == 0 and waiters.overflowing(p, parse_cost(p.cost))
  if overflowing then return probe(OVERFLOW, now, overflowing) end
  local began = classes.get(p.lane.class).waiters == 0
  waiters.add(p)
  return {verdict = DENIED, began = began}
end
