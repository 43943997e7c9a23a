-- What calls have cost, whether or not there is a budget. A call counts in the month in which it was admitted, in UTC.
--
-- In format version 2:
--   spend           hash of month, like "2026-12", -> its sum, of "total" -> the sum of all,
--                   and of "peak" -> the highest total from which an estimate was then taken back
--   spenders:MONTH  sorted set of tenants by their sums
-- In format version 3:
--   ledger:MONTH    hash of "tenant model member" -> its sum, of the same and " estimated" -> the part
--                   of that which is estimates, and of "estimated" -> the sum of those parts
-- luacheck: read globals head key now ttl value_of

local DAY = 86400 * SECOND
local DAYS_IN_MONTH = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

local function days_before(year)
  local leap_days = floor((year - 1969) / 4) - floor((year - 1901) / 100) + floor((year - 1601) / 400)
  return 365 * (year - 1970) + leap_days
end

local function month_of(time)
  local day = floor((time - head.skew) / DAY)
  local year = 1970 + floor(day / 366)
  while days_before(year + 1) <= day do year = year + 1 end
  local leap_day = days_before(year + 1) - days_before(year) - 365
  day = day - days_before(year)
  for month, length in ipairs(DAYS_IN_MONTH) do
    day = day - length - (month == 2 and leap_day or 0)
    if day < 0 then return format('%d-%02d', year, month) end
  end
end

local function add(hash, field, amount)
  if amount ~= 0 and call('HINCRBY', hash, field, format('%d', amount)) <= 0 then call('HDEL', hash, field) end
end

local function add_to_sums(month, tenant, amount)
  local sums, tenants = key.line('spend'), key.line('spenders', month)
  if amount < 0 then
    local total = call('HGET', sums, 'total') or '0'
    if total + 0 > (call('HGET', sums, 'peak') or 0) + 0 then call('HSET', sums, 'peak', total) end
  end
  add(sums, 'total', amount)
  add(sums, month, amount)
  if call('ZINCRBY', tenants, format('%d', amount), tenant) + 0 <= 0 then call('ZREM', tenants, tenant) end
  call('PEXPIRE', sums, ttl(now + 400 * DAY))
  call('PEXPIRE', tenants, ttl(now + 62 * DAY))
end

local function estimated_part(charge) return charge.estimated and charge.amount or 0 end

-- It replaces one charge for a call with another.
return function(keys, at, old, new)
  local amount, estimated = new.amount - old.amount, estimated_part(new) - estimated_part(old)
  if amount == 0 and estimated == 0 then return end
  local month, tenant = month_of(at), value_of(keys, 'tenant')
  if amount ~= 0 then add_to_sums(month, tenant, amount) end
  local details = key.records('ledger:' .. month)
  local field = tenant .. ' ' .. use('permit').model_of(keys) .. ' ' .. value_of(keys, '@member')
  add(details, field, amount)
  add(details, field .. ' estimated', estimated)
  add(details, 'estimated', estimated)
  call('PEXPIRE', details, ttl(now + 400 * DAY))
end
