-- Shared capacity refuses a few calls at random, whatever their rate. So when slowing down has been futile, a gate
-- tries the opposite: it lets refusals pass, and regains its rate. A real limit then refuses so many that its patience ends.
-- algorithms/gate.lua lists the fields that this uses.
-- luacheck: read globals now

-- Each accepted call earns a gate one unit of patience, and a refusal that it tolerates costs REFUSAL_COST.
local REFUSAL_COST, FIRST_PATIENCE, MOST_PATIENCE = 4, 8, 48
-- Refusals are no longer taken to be random after CALM_CALLS more with none, or after RANDOM_FOR.
local CALM_CALLS, RANDOM_FOR = 500, 600 * SECOND
-- Slowing down has been tried only once the gap is SLOWER times what it was. If that was futile, the rate doubles in REGAIN.
local SLOWER, REGAIN = 1.3, SECOND / 2
local FEW_CALLS = 80
local LONGEST_WAIT = 10 * SECOND -- a refusal that names a longer wait is never taken for chance

local chance = {}

-- is_futile reports whether a refusal has come although calls go no faster than the API has lately taken them.
local function is_futile(gate)
  local current = gate.count > 0 and gate.algorithm.learned_gap(gate) or 0
  if current < SLOWER * gate.fastest or current == 0 then return false end
  -- The first rate that is learned is a guess. If that was too high, a real limit takes many calls before it refuses again.
  if gate.before == 0 then return gate.count <= FEW_CALLS end
  return current > gate.learned
end

-- spend_patience reports whether a gate that takes refusals to be random has the patience for one more.
local function spend_patience(gate, at)
  -- A real limit would have taken no more calls than went at the rate that it had refused.
  local tried_for = at - (gate.random_until - RANDOM_FOR)
  local far_more_passed = gate.patience > FIRST_PATIENCE + 2 + 1.3 * tried_for / gate.refused_gap
  if far_more_passed or tried_for > 4 * REGAIN then gate.futile_needed = 0 end
  gate.patience = min(gate.patience, MOST_PATIENCE) - REFUSAL_COST
  if gate.patience >= 0 then return true end
  gate.random_until, gate.patience = 0, 0
  -- A try that fails at once was a mistake, and the next needs more cause. Otherwise there is a real limit as well.
  if gate.futile_needed > 0 then gate.futile_needed, gate.learned, gate.cooldown_end = 2, gate.refused_gap, now end
  return false
end

-- tolerates reports whether a call that was made at a time, and was rate limited, should slow nobody down.
function chance.tolerates(gate, at, wait)
  if at < gate.episode or wait > LONGEST_WAIT then return false end
  if gate.random_until > now and gate.patience < MOST_PATIENCE + CALM_CALLS then return spend_patience(gate, at) end
  local has_met_real_limit = gate.futile_needed == 0 and gate.random_until == 0
  gate.futile = is_futile(gate) and gate.futile + 1 or 0
  gate.random_until, gate.futile_needed = 0, max(gate.futile_needed, 1)
  if gate.futile < gate.futile_needed then return false end
  gate.random_until, gate.patience, gate.futile = now + RANDOM_FOR, FIRST_PATIENCE, 0
  gate.refused_gap = gate.algorithm.learned_gap(gate)
  if not has_met_real_limit then gate.cooldown_end, gate.scale = now, REGAIN end
  return true
end

return chance
