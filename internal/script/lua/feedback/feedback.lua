-- Adds to a policy's limits the buckets that follow the API: a gate for the
-- whole policy, one for each of the API's quotas, a copy of the API's count for
-- each unit, and the breakers of scopes that have failed.
--
-- An API may have several quotas. Unless the policy has a cooldown_per, a call draws on the quota that its key
-- "@quota" names, or else on the one that replies on its route have named, which the state keeps as "quota:ROUTE".
-- The state's "quota" is the only value of "@quota" that has been seen so far, or "*" if there were several.
-- In a pool, a gate's value is "MEMBER/QUOTA", and a member's whole gate is "MEMBER/".
-- For a tenant with an account of its own, it is "TENANT=QUOTA". That tenant's calls leave the whole policy's gate to
-- the tenants that share an account, except until the state's "all_cool_until".
-- luacheck: read globals cooldown_per get_bucket head implicit_limit key learning limits_for now own_accounts pool put
-- luacheck: read globals quota_for state ttl value_of
-- luacheck: globals keep_until last

local MAX_ROUTES = 64
local per = cooldown_per == '-' and '@quota' or cooldown_per
local whole, scoped = implicit_limit('@gate', 'gate', 'requests', '-'), implicit_limit('@gate', 'gate', 'requests', per)
scoped.learns = learning == '1'
whole.learns = scoped.learns and not pool and (cooldown_per == '-' or cooldown_per == '@policy')

local copies = {}
local feedback = {per = per}

-- quota_of returns the value of a call's quota, or nil for the whole policy's.
local function quota_of(keys, prefix)
  if cooldown_per == '@policy' then return nil end
  local value = value_of(keys, per)
  if cooldown_per ~= '-' or value ~= '' then return value end
  local named = state.named_quotas and state['quota:' .. value_of(keys, '@route')]
  if named or not state.quota or state.quota == '*' then return named end
  -- A task whose model is not known yet is taken to use the only quota. If that quota has a long
  -- cooldown, the task goes all the same, since it may be for another model.
  return get_bucket(scoped, prefix .. state.quota).cooldown_end < now + 60 * SECOND and state.quota or nil
end

function feedback.whole()
  return get_bucket(whole, '')
end

function feedback.gate_of(value)
  return value and get_bucket(scoped, value) or feedback.whole()
end

-- account_of returns a call's tenant if that has an account of its own.
function feedback.account_of(keys)
  return (own_accounts or state.accounts) and use('accounts').of(keys) or nil
end

-- tenant_of returns the tenant whose own account a gate's value is for, and the quota.
function feedback.tenant_of(value)
  return match(value, '^(.*)=(.*)')
end

function feedback.gate(keys)
  local tenant = cooldown_per ~= '@policy' and feedback.account_of(keys)
  if tenant then return feedback.gate_of(tenant .. '=' .. (quota_of(keys, tenant .. '=') or '')) end
  if not pool then return feedback.gate_of(quota_of(keys, '')) end
  local prefix = value_of(keys, '@member') .. '/'
  return feedback.gate_of(prefix ~= '/' and prefix .. (quota_of(keys, prefix) or ''))
end

-- note_cooldown follows the start of a gate's cooldown. The sorted set "cooling" has
-- the values of the keyed gates that have had one, scored by when each may be forgotten.
function feedback.note_cooldown(gate)
  use('permit').void_reservations(gate)
  local forgotten_at = gate.cooldown_end + 4 * gate.scale
  keep_until, gate.dirty = max(keep_until, forgotten_at), true
  if not gate.keyed then return end
  local cooling = key.limits('cooling')
  call('ZREMRANGEBYSCORE', cooling, '-inf', format('%d', now))
  call('ZADD', cooling, format('%d', forgotten_at), gate.value)
  call('PEXPIRE', cooling, ttl(max(keep_until, head.expires)))
end

-- reported returns the copy of the API's count of a unit, for a gate's quota.
function feedback.reported(gate, unit)
  local name = gate.limit.per .. ' ' .. unit
  copies[name] = copies[name] or implicit_limit('@reported-' .. unit, 'reported', unit, gate.limit.per)
  return get_bucket(copies[name], gate.value)
end

-- name records the quota that a reply has named for its route. It reports whether that has changed.
function feedback.name(keys, name)
  local field = 'quota:' .. value_of(keys, '@route')
  local count = (state.named_quotas or 0) + (state[field] and 0 or 1)
  if name == '' or cooldown_per ~= '-' or state[field] == name or count > MAX_ROUTES then return false end
  put(field, name)
  put('named_quotas', format('%d', count))
  last.clear()
  return true
end

function feedback.add_buckets(list, keys, cost, reports)
  local gate = feedback.gate(keys)
  local of_pool = pool and not gate.keyed
  gate.reports = reports and not of_pool
  list[#list + 1] = gate
  if gate.keyed and (not feedback.tenant_of(gate.value) or (state.all_cool_until or 0) + 0 > now) then
    list[#list + 1] = feedback.whole()
  end
  if reports and cooldown_per == '-' and state.quota ~= '*' then
    local quota_name = value_of(keys, per)
    if quota_name ~= '' and quota_name ~= state.quota then put('quota', state.quota and '*' or quota_name) end
  end
  for unit, n in pairs(cost) do
    local can_be_reported = unit ~= SLOTS and unit ~= MONEY and unit ~= BASE_COST and unit ~= ANSWER_COST
    if n > 0 and can_be_reported and not of_pool then list[#list + 1] = feedback.reported(gate, unit) end
  end
  if state.masks then
    for _, breaker in ipairs(use('scopes').over(use('scopes').traits(keys))) do
      if breaker.tripped then list[#list + 1] = breaker end
    end
  end
end

-- configured_gap is the space between calls that the config allows behind a
-- gate, or 0. Quotas of over a minute say little about pace, and are left out.
function feedback.configured_gap(gate)
  local gap, member, value = 0, match(gate.value, '^(.*)/(.*)')
  local tenant, quota = feedback.tenant_of(gate.value)
  local values = {[gate.limit.per] = value or quota or gate.value, ['-'] = ''}
  values.tenant = tenant or values.tenant
  for _, limit in ipairs(limits_for(member or '')) do
    if limit.unit == 'requests' and values[limit.per] then
      local amount, period = quota_for(limit, values[limit.per])
      if period <= 60 * SECOND then gap = max(gap, floor(period / amount), 1) end
    end
  end
  return gap
end

return feedback
