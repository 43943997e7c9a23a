-- Ends a call: frees its slots and settles its cost. A debt is cut to one period's worth.
-- luacheck: read globals buckets_for head journaling now put state turn_unit value_of

local permit = use('permit')

return function(request)
  local keys, at = request.keys, request.at
  local list = buckets_for(keys, {}, false)
  local reply, tenant = {}, value_of(keys, 'tenant')
  if request.spent > 0 and not head.resent then use('ledger')(request.month, tenant, request.spent) end
  if permit.release(keys, request.id) and at > 0 then
    local took = max(now - at, 1000)
    put('took', format('%d', floor(((state.took or took) * 15 + took) / 16)))
  end
  for unit, n in string.gmatch(head.resent and '' or request.cost, '([^,=]+)=(%-?%d+)') do
    if unit == turn_unit then use('turns').settle(tenant .. '!' .. request.priority, tonumber(n), request.weight) end
    for i = 1, list.own do
      local b = list[i]
      if b.limit.unit == unit then
        local change = tonumber(n)
        if change > b.amount then
          change = min(change, max(b.algorithm.level(b), 0) + b.amount)
          if change < tonumber(n) then reply.cut = b.limit.name end
        end
        if journaling then use('journal').note(b, 'adjust', change, at, '-') end
        b.algorithm.adjust(b, change, at)
        b.dirty = true
      end
    end
  end
  permit.freed(list)
  return reply
end
