-- Admits, now or not at all, up to a number of equal requests. Nothing will settle them, so their money is spent at once.
-- luacheck: read globals buckets_for charge decide final_verdict now parse_cost paused probe tightest_bucket

return function(request)
  local cost, wanted = parse_cost(request.cost), request.wanted
  local list = buckets_for(request.keys, cost, false)
  local reply, granted = nil, 0
  local verdict, time, bucket = final_verdict(list, cost)
  if verdict then
    reply = probe(verdict, time, bucket)
  elseif paused then
    reply = probe(DENIED, now + SECOND, nil, BINDS_PAUSE)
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
  if granted > 0 and cost[MONEY] then
    use('ledger')(request.keys, now, {amount = 0}, {amount = granted * cost[MONEY], estimated = true})
  end
  reply = reply or probe(ADMITTED, now, tightest_bucket(list, cost))
  reply.granted = granted
  return reply
end
