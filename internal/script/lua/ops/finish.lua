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
      local bucket = list[i]
      if bucket.limit.unit == unit then
        local change = tonumber(n)
        if change > bucket.amount then
          change = min(change, max(bucket.algorithm.level(bucket), 0) + bucket.amount)
          if change < tonumber(n) then reply.cut = bucket.limit.name end
        end
        if journaling then use('journal').note(bucket, 'adjust', change, at, '-') end
        bucket.algorithm.adjust(bucket, change, at)
        bucket.dirty = true
      end
    end
  end
  permit.freed(list)
  return reply
end
