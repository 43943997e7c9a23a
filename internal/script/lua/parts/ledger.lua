-- What the calls that have ended cost, whether or not there is a budget.
--
-- spend           hash of month, like "2026-12", -> its sum, and of "total" -> the sum of all
-- spenders:MONTH  sorted set of tenants by their sums
-- luacheck: read globals key now ttl

local DAY = 86400 * SECOND

return function(month, tenant, amount)
  local sums, tenants = key.line('spend'), key.line('spenders', month)
  call('HINCRBY', sums, 'total', format('%d', amount))
  call('HINCRBY', sums, month, format('%d', amount))
  call('ZINCRBY', tenants, format('%d', amount), tenant)
  call('PEXPIRE', sums, ttl(now + 400 * DAY))
  call('PEXPIRE', tenants, ttl(now + 62 * DAY))
end
