-- Why a waiter is held up: it cannot go for long, or until somebody acts, however the rest of the line moves.
-- Such a waiter says nothing of the line's speed. A cause has:
--   limit       the name of what holds the waiter up
--   per, value  the key and the value for which it does, or '' for all
--   wait        the time until it has room, or 0 if nobody knows
--   reason      the API's or the operator's words, or ''
-- luacheck: read globals key keeps_records label now

local causes = {}

-- subject returns the key and the value of the calls that draw on a bucket. Both are '' for a shared one.
function causes.subject(bucket)
  if not bucket.keyed then return '', '' end
  local tenant = use('feedback').tenant_of(bucket.value) or bucket.tripped and match(bucket.value, '^%a*t&.-([^&]*)$')
  if tenant and tenant ~= '' then return 'tenant', tenant end
  return match(bucket.limit.per, '^[^:]*'), bucket.value
end

local function cause(bucket, wait, reason)
  local per, value = causes.subject(bucket)
  return {limit = label(bucket), per = per, value = value, wait = min(wait, NEVER), reason = reason}
end

local function is_stopped(bucket) return bucket.tripped and bucket.kind ~= RATE_LIMITED end

-- stopped_member returns the cause for a call that needs some members of a pool, if all of those are out.
local function stopped_member(list)
  if not list.others then return nil end
  for _, option in ipairs(list.options) do
    if not option.tripped then return nil end
  end
  local option = list.options[1]
  for _, bucket in ipairs(use('members').own(option)) do
    if is_stopped(bucket) then
      return {limit = label(bucket), per = '@pool', value = option.name, wait = 0, reason = bucket.reason}
    end
  end
end

local function is_tenants(per) return string.find(',' .. per .. ',', ',tenant,', 1, true) end

local function of_bucket(bucket, cost)
  if bucket.paused then return cause(bucket, 0, call('HGET', key.rules, '@paused=' .. bucket.value)) end
  if is_stopped(bucket) then return cause(bucket, 0, bucket.reason) end
  local is_capped = is_tenants(causes.subject(bucket)) and not bucket.algorithm.release
  local wait = is_capped and bucket.algorithm.earliest(bucket, cost[bucket.limit.unit] or 0, 0) - now or 0
  if wait > HELD_UP_PAST then return cause(bucket, wait, bucket.reason) end
end

-- of returns the cause that holds up a call with some buckets and a cost, or nil.
function causes.of(list, cost)
  for _, bucket in ipairs(list) do
    local found = bucket.keyed and bucket.limit.unit ~= MONEY and of_bucket(bucket, cost)
    if found then return found end
  end
  if keeps_records then
    local budget, time = use('budgets').spent(list, cost)
    if budget and time - now > HELD_UP_PAST then return cause(budget, time - now) end
  end
  return stopped_member(list)
end

return causes
