-- Adds to a policy's limits the buckets that follow the API: a gate for the
-- whole policy, one for each of the API's quotas, a copy of the API's count for
-- each unit, and the breakers of scopes that have failed.
--
-- Unless the policy says what a cooldown is per, a call's quota is its key "@quota",
-- or what replies on its route have named, which the state keeps as "quota:ROUTE".
-- The state's "quota" is the only "@quota" so far, or "*".
-- In a pool, a gate's value is "MEMBER/QUOTA", and a member's whole gate is "MEMBER/".
-- luacheck: read globals get_bucket implicit_limit learning limits now pool put quota_for cooldown_per state value_of
-- luacheck: globals last

local MAX_ROUTES = 64
local per = cooldown_per == '-' and '@quota' or cooldown_per
local whole, scoped = implicit_limit('@gate', 'gate', 'requests', '-'), implicit_limit('@gate', 'gate', 'requests', per)
whole.learns, scoped.learns = learning == '1' and not pool and (cooldown_per == '-' or cooldown_per == '@policy'), learning == '1'

local copies = {}
local feedback = {per = per}

-- quota_of returns the value of a call's quota, or nil for the whole policy's.
local function quota_of(keys, prefix)
  if cooldown_per == '@policy' then return nil end
  local value = value_of(keys, per)
  if cooldown_per ~= '-' or value ~= '' then return value end
  local named = state.named_quotas and state['quota:' .. value_of(keys, '@route')]
  if named or not state.quota or state.quota == '*' then return named end
  -- A task that has yet to show its model is taken for the only one, unless that would hide it for long.
  return get_bucket(scoped, prefix .. state.quota).cooldown_end < now + 60 * SECOND and state.quota or nil
end

function feedback.whole()
  return get_bucket(whole, '')
end

function feedback.gate_of(value)
  return value and get_bucket(scoped, value) or feedback.whole()
end

function feedback.gate(keys)
  if not pool then return feedback.gate_of(quota_of(keys, '')) end
  local prefix = value_of(keys, '@member') .. '/'
  return feedback.gate_of(prefix ~= '/' and prefix .. (quota_of(keys, prefix) or ''))
end

function feedback.reported(gate, unit)
  local name = gate.limit.per .. ' ' .. unit
  copies[name] = copies[name] or implicit_limit('@reported-' .. unit, 'reported', unit, gate.limit.per)
  return get_bucket(copies[name], gate.value)
end

-- name notes the quota that a reply has named. It reports whether that is news.
function feedback.name(keys, name)
  local field = 'quota:' .. value_of(keys, '@route')
  local count = (state.named_quotas or 0) + (state[field] and 0 or 1)
  if name == '' or cooldown_per ~= '-' or state[field] == name or count > MAX_ROUTES then return false end
  put(field, name)
  put('named_quotas', format('%d', count))
  last.keys = nil
  return true
end

function feedback.add_buckets(list, keys, cost, reports)
  local gate = feedback.gate(keys)
  local of_pool = pool and not gate.keyed
  gate.reports = reports and not of_pool
  list[#list + 1] = gate
  if gate.keyed then list[#list + 1] = feedback.whole() end
  if reports and cooldown_per == '-' and state.quota ~= '*' then
    local quota_name = value_of(keys, per)
    if quota_name ~= '' and quota_name ~= state.quota then put('quota', state.quota and '*' or quota_name) end
  end
  for unit, n in pairs(cost) do
    if n > 0 and unit ~= SLOTS and unit ~= MONEY and not of_pool then list[#list + 1] = feedback.reported(gate, unit) end
  end
  if state.masks then
    for _, bucket in ipairs(use('scopes').over(use('scopes').traits(keys))) do list[#list + 1] = bucket.tripped and bucket or nil end
  end
end

-- configured_gap is the space between calls that the config allows behind a
-- gate, or 0. Quotas of over a minute say little about pace, and are left out.
function feedback.configured_gap(gate)
  local gap, member, value = 0, match(gate.value, '^(.*)/(.*)')
  for _, limit in ipairs(limits) do
    if limit.unit == 'requests' and (limit.per == '-' or limit.per == gate.limit.per) and (not limit.member or limit.member == member) then
      local amount, period = quota_for(limit, limit.per == '-' and '' or value or gate.value)
      if period <= 60 * SECOND then gap = max(gap, floor(period / amount), 1) end
    end
  end
  return gap
end

return feedback
