-- Gives back a reservation that was not used.
-- luacheck: read globals buckets_for limits parse_cost
-- luacheck: globals head

local permit = use('permit')

return function(request)
  if head.resent then return end
  local cost = parse_cost(request.cost)
  local list = buckets_for(request.keys, cost, request.paced)
  for i, b in ipairs(list) do
    if request.whole and i <= #limits and not b.algorithm.release then
      b.algorithm.adjust(b, -(cost[b.limit.unit] or 0), request.at)
    else
      b.algorithm.undo(b, cost[b.limit.unit] or 0, request.at, request.id)
    end
    b.dirty = true
  end
  head.admitted, head.dirty = max(head.admitted - 1, 0), true
  permit.freed(list)
end
