-- Accounts for calls that this store has not seen, at either end of an outage.
-- Each shared limit is charged for them, down to empty, and the token buckets
-- of idle keys fill from nothing.
-- luacheck: read globals get_bucket limits muldiv now parse_cost put
-- luacheck: globals keep_until

return function(request)
  local cost = parse_cost(request.cost)
  for _, limit in ipairs(limits) do
    local window = limit.kind == 'fixed' or limit.kind == 'sliding'
    if limit.per == '-' and not (window and limit.period > request.max_window) then
      local bucket = get_bucket(limit, '')
      bucket.algorithm.adjust(bucket, min(cost[limit.unit] or 0, max(bucket.algorithm.level(bucket), 0)))
      bucket.dirty = true
    elseif limit.kind == 'bucket' and not request.shared_only then
      put(limit.name .. ':floor', format('%d 0', now))
      keep_until = max(keep_until, now + muldiv(limit.burst, limit.period, limit.amount))
    end
  end
end
