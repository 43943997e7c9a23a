-- Adds to a policy's limits the buckets that follow the API: a gate for the
-- whole policy, one for each value of the cooldown's key, and a copy of the
-- API's count for each unit.
-- luacheck: read globals bucket learning limits quota scope value_of

local function implied(name, kind, unit, per)
  return {name = name, kind = kind, unit = unit, per = per, extra = '', amount = 0, period = 0, burst = 0, buckets = {}}
end

local whole = implied('@gate', 'gate', 'requests', '-')
local scoped = scope == '-' and whole or implied('@gate', 'gate', 'requests', scope)
scoped.learns = learning == '1'

local copies = {}
local feedback = {}

function feedback.gate(keys, whole_policy)
  if whole_policy then return bucket(whole, '') end
  return bucket(scoped, value_of(keys, scope))
end

function feedback.reported(keys, unit)
  copies[unit] = copies[unit] or implied('@reported-' .. unit, 'reported', unit, scope)
  return bucket(copies[unit], value_of(keys, scope))
end

function feedback.add_buckets(list, keys, cost, paced)
  local gate = feedback.gate(keys)
  gate.paced = paced
  list[#list + 1] = gate
  if scoped ~= whole then list[#list + 1] = feedback.gate(keys, true) end
  for unit, n in pairs(cost) do
    if n > 0 and unit ~= '~' then list[#list + 1] = feedback.reported(keys, unit) end
  end
end

-- configured_gap is the space between calls that the config allows behind a
-- gate, or 0. Quotas of over a minute say little about pace, and are left out.
function feedback.configured_gap(gate)
  local gap = 0
  for _, l in ipairs(limits) do
    if l.unit == 'requests' and (l.per == '-' or l.per == gate.limit.per) then
      local amount, period = quota(l, l.per == '-' and '' or gate.value)
      if period <= 60 * SECOND then gap = max(gap, floor(period / amount), 1) end
    end
  end
  return gap
end

return feedback
