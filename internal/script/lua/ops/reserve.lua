-- Books a call for the earliest time that it fits.
-- luacheck: read globals buckets_for charge decide final_verdict now parse_cost paused probe
-- luacheck: read globals tightest_bucket with_member

local permit = use('permit')

return function(request)
  local id = request.id
  local cost = parse_cost(request.cost)
  permit.forget_first_run(request)
  local list = buckets_for(request.keys, cost, request.reports)
  local verdict, time, cause = final_verdict(list, cost)
  if verdict then return probe(verdict, time, cause) end
  if paused then return probe(DENIED, now + SECOND, nil, BINDS_PAUSE) end

  if list.options then use('pool').spare_caller(list) end
  local at, binding, firm = decide(list, cost)
  for _, bucket in ipairs(list) do
    local overflows = request.max_wait > 0 and bucket.algorithm.overflows and bucket.algorithm.overflows(bucket)
    if overflows then return probe(OVERFLOW, at, bucket) end
  end
  if not firm or at - now > request.max_wait then return probe(DENIED, at, binding) end
  list = with_member(list, at)
  charge(list, cost, at, id)
  local grant = permit.extend(probe(ADMITTED, at, binding or tightest_bucket(list, cost)), list, at)
  return permit.record(grant, id, request.keys, request.cost)
end
