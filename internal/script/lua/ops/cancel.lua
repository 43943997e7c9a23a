-- Gives back a reservation that was not used.
-- luacheck: read globals buckets_for journaling parse_cost
-- luacheck: globals head

local permit = use('permit')

return function(request)
  if head.resent then return end
  local cost = parse_cost(request.cost)
  local list = buckets_for(request.keys, cost, request.reports)
  for i, bucket in ipairs(list) do
    local n = cost[bucket.limit.unit] or 0
    if not (journaling and use('journal').cancel(bucket, request.id)) then
      use('journal').drop(bucket)
      if request.whole and i <= list.own and not bucket.algorithm.release then
        bucket.algorithm.adjust(bucket, -n, request.at)
      else
        bucket.algorithm.undo(bucket, n, request.at, request.id)
      end
    end
    bucket.dirty = true
  end
  permit.release(request.keys, request.id)
  head.admitted, head.dirty = max(head.admitted - 1, 0), true
  permit.freed(list)
end
