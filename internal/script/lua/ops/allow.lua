-- Admits, now or not at all, up to a number of equal requests.
-- luacheck: read globals ADMITTED buckets_for charge decide DENIED now parse_cost paused probe tightest TOO_LARGE
-- luacheck: read globals too_large

return function(request)
  local cost, wanted = parse_cost(request.cost), request.wanted
  local list = buckets_for(request.keys, cost, false)
  local reply, granted = nil, 0
  local large = too_large(list, cost)
  if large then
    reply = probe(TOO_LARGE, now, large)
  elseif paused then
    reply = probe(DENIED, now + SECOND, nil, '@paused')
  else
    repeat
      local at, binding = decide(list, cost)
      if at > now then
        reply = probe(DENIED, at, binding)
      elseif wanted > 0 then
        charge(list, cost, now)
        granted = granted + 1
      end
    until reply or granted >= wanted
  end
  reply = reply or probe(ADMITTED, now, tightest(list, cost))
  reply.granted = granted
  return reply
end
