-- Accounts for calls that this store has not seen, at either end of an outage.
-- Each shared limit is charged for them, down to empty, and the token buckets
-- of idle keys fill from nothing.
-- luacheck: read globals bucket limits muldiv now parse_cost put
-- luacheck: globals keep_until

return function(request)
  local cost = parse_cost(request.cost)
  for _, l in ipairs(limits) do
    local window = l.kind == 'fixed' or l.kind == 'sliding'
    if l.per == '-' and not (window and l.period > request.max_window) then
      local b = bucket(l, '')
      b.algorithm.adjust(b, min(cost[l.unit] or 0, max(b.algorithm.level(b), 0)))
      b.dirty = true
    elseif l.kind == 'bucket' and not request.shared_only then
      put(l.name .. ':floor', format('%d 0', now))
      keep_until = max(keep_until, now + muldiv(l.burst, l.period, l.amount))
    end
  end
end
