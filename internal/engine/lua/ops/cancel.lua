-- Gives back a reservation that was not used.
-- args  the call's ID and time, and 1 if it was paced

local permit = use('permit')

return function(keys, text, args)
  if head.resent then return {} end
  local id, at, paced = match(args, '(%S+) (%d+) (%d)')
  local cost = parse_cost(text)
  local list = buckets_for(keys, cost, paced == '1')
  for _, b in ipairs(list) do
    b.algorithm.undo(b, cost[b.limit.unit] or 0, tonumber(at), id)
    b.dirty = true
  end
  head.admitted, head.dirty = max(head.admitted - 1, 0), true
  permit.freed(list)
  return {}
end
