-- Adds to a policy's limits the buckets that follow the API: a gate for the
-- whole policy, one for each of the API's quotas, a copy of the API's count for
-- each unit, and the breakers of scopes that have failed.
--
-- Unless the policy says what a cooldown is per, a call's quota is its key "@quota",
-- or what replies on its route have named, which the state keeps as "quota:ROUTE".
-- The state's "quota" is the only "@quota" so far, or "*".
-- In a pool, a gate's value is "MEMBER/QUOTA", and a member's whole gate is "MEMBER/".
-- luacheck: read globals bucket implied learning limits now pool put quota scope state value_of
-- luacheck: globals last

local MAX_ROUTES = 64
local per = scope == '-' and '@quota' or scope
local whole, scoped = implied('@gate', 'gate', 'requests', '-'), implied('@gate', 'gate', 'requests', per)
whole.learns, scoped.learns = learning == '1' and not pool and (scope == '-' or scope == '@policy'), learning == '1'

local copies = {}
local feedback = {per = per}

-- quota_of returns the value of a call's quota, or nil for the whole policy's.
local function quota_of(keys, prefix)
  if scope == '@policy' then return nil end
  local value = value_of(keys, per)
  if scope ~= '-' or value ~= '' then return value end
  local named = state.named_quotas and state['quota:' .. value_of(keys, '@route')]
  if named or not state.quota or state.quota == '*' then return named end
  -- A task that has yet to show its model is taken for the only one, unless that would hide it for long.
  return bucket(scoped, prefix .. state.quota).cool < now + 60 * SECOND and state.quota or nil
end

function feedback.whole()
  return bucket(whole, '')
end

function feedback.gate_of(value)
  return value and bucket(scoped, value) or feedback.whole()
end

function feedback.gate(keys)
  if not pool then return feedback.gate_of(quota_of(keys, '')) end
  local prefix = value_of(keys, '@member') .. '/'
  return feedback.gate_of(prefix ~= '/' and prefix .. (quota_of(keys, prefix) or ''))
end

function feedback.reported(gate, unit)
  local name = gate.limit.per .. ' ' .. unit
  copies[name] = copies[name] or implied('@reported-' .. unit, 'reported', unit, gate.limit.per)
  return bucket(copies[name], gate.value)
end

-- name notes the quota that a reply has named. It reports whether that is news.
function feedback.name(keys, name)
  local field = 'quota:' .. value_of(keys, '@route')
  local count = (state.named_quotas or 0) + (state[field] and 0 or 1)
  if name == '' or scope ~= '-' or state[field] == name or count > MAX_ROUTES then return false end
  put(field, name)
  put('named_quotas', format('%d', count))
  last.keys = nil
  return true
end

function feedback.add_buckets(list, keys, cost, paced)
  local gate = feedback.gate(keys)
  local of_pool = pool and not gate.keyed
  gate.paced = paced and not of_pool
  list[#list + 1] = gate
  if gate.keyed then list[#list + 1] = feedback.whole() end
  if paced and scope == '-' and state.quota ~= '*' then
    local quota_name = value_of(keys, per)
    if quota_name ~= '' and quota_name ~= state.quota then put('quota', state.quota and '*' or quota_name) end
  end
  for unit, n in pairs(cost) do
    if n > 0 and unit ~= '~' and unit ~= '$' and not of_pool then list[#list + 1] = feedback.reported(gate, unit) end
  end
  if state.masks then
    for _, b in ipairs(use('scopes').over(use('scopes').traits(keys))) do list[#list + 1] = b.closed and b or nil end
  end
end

-- configured_gap is the space between calls that the config allows behind a
-- gate, or 0. Quotas of over a minute say little about pace, and are left out.
function feedback.configured_gap(gate)
  local gap, member, value = 0, match(gate.value, '^(.*)/(.*)')
  for _, l in ipairs(limits) do
    if l.unit == 'requests' and (l.per == '-' or l.per == gate.limit.per) and (not l.member or l.member == member) then
      local amount, period = quota(l, l.per == '-' and '' or value or gate.value)
      if period <= 60 * SECOND then gap = max(gap, floor(period / amount), 1) end
    end
  end
  return gap
end

return feedback
