-- Tells a booked call whether a change to one of its keyed buckets has voided its reservation.
-- luacheck: read globals buckets_for key parse_cost

return function(request)
  for _, bucket in ipairs(buckets_for(request.keys, parse_cost('-'), false)) do
    if bucket.keyed and (call('ZSCORE', key.line('voided'), bucket.id) or 0) + 0 > request.since then return {voided = true} end
  end
  return {}
end
