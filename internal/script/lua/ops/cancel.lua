-- Gives back a reservation that was not used.
-- luacheck: read globals buckets_for journaling parse_cost
-- luacheck: globals head

local permit = use('permit')

return function(request)
  if head.resent then return end
  local cost = parse_cost(request.cost)
  local list = buckets_for(request.keys, cost, request.paced)
  for i, b in ipairs(list) do
    local n = cost[b.limit.unit] or 0
    if not (journaling and use('journal').cancel(b, request.id)) then
      use('journal').drop(b)
      if request.whole and i <= list.own and not b.algorithm.release then
        b.algorithm.adjust(b, -n, request.at)
      else
        b.algorithm.undo(b, n, request.at, request.id)
      end
    end
    b.dirty = true
  end
  permit.release(request.keys, request.id)
  head.admitted, head.dirty = max(head.admitted - 1, 0), true
  permit.freed(list)
end
