-- Gives back a reservation that was not used.
-- args  the call's ID and time, 1 if it was paced, and 1 to refund it whole

local permit = use('permit')

return function(keys, text, args)
  if head.resent then return {} end
  local id, at, paced, whole = match(args, '(%S+) (%d+) (%d) (%d)')
  local cost = parse_cost(text)
  local list = buckets_for(keys, cost, paced == '1')
  for i, b in ipairs(list) do
    if whole == '1' and i <= #limits and not b.algorithm.release then
      b.algorithm.adjust(b, -(cost[b.limit.unit] or 0), tonumber(at))
    else
      b.algorithm.undo(b, cost[b.limit.unit] or 0, tonumber(at), id)
    end
    b.dirty = true
  end
  head.admitted, head.dirty = max(head.admitted - 1, 0), true
  permit.freed(list)
  return {}
end
