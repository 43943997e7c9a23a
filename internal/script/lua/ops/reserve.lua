-- Books a call for the earliest time that it fits.
-- luacheck: read globals ADMITTED buckets_for charge decide DENIED hopeless now OVERFLOW parse_cost paused probe
-- luacheck: read globals tightest with_member

local permit = use('permit')

return function(request)
  local id = request.id
  local cost = parse_cost(request.cost)
  permit.release(request.keys, id) -- a resent script must not wait for its own lease
  local list = buckets_for(request.keys, cost, request.paced)
  local verdict, time, cause = hopeless(list, cost)
  if verdict then return probe(verdict, time, cause) end
  if paused then return probe(DENIED, now + SECOND, nil, '@paused') end

  local at, binding, firm = decide(list, cost)
  for _, b in ipairs(list) do
    if request.max_wait > 0 and b.algorithm.overflows and b.algorithm.overflows(b) then return probe(OVERFLOW, at, b) end
  end
  if not firm or at - now > request.max_wait then return probe(DENIED, at, binding) end
  list = with_member(list, at)
  charge(list, cost, at, id)
  return permit.extend(probe(ADMITTED, at, binding or tightest(list, cost)), list, at)
end
