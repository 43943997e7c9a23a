-- The state of the limits, for one request's keys.
-- luacheck: read globals bucket head key limits now paused scope state value_of

local feedback = use('feedback')

local function describe(gate, keys)
  local requests, tokens = feedback.reported(keys, 'requests'), feedback.reported(keys, 'tokens')
  return {
    value = gate.value, reason = gate.reason, cooldown = max(gate.cool - now, 0), held = gate.hold > 0,
    gap = gate.algorithm.learned_gap(gate),
    requests = requests.algorithm.remaining(requests), tokens = tokens.algorithm.remaining(tokens),
  }
end

return function(request)
  local levels, gates = {}, {describe(feedback.gate('', true), request.keys)}
  for i, l in ipairs(limits) do
    local b = bucket(l, value_of(request.keys, l.per))
    local remaining, full_at = b.algorithm.level(b)
    levels[i] = {
      amount = b.amount, period = b.period, burst = b.burst,
      remaining = max(remaining, 0), reset_after = min(max(full_at - now, 0), NEVER),
    }
  end
  if scope ~= '-' then
    for _, value in ipairs(call('ZRANGE', key.limits('cooling'), -20, -1)) do
      local keys = '&' .. scope .. '=' .. value
      gates[#gates + 1] = describe(feedback.gate(keys), keys)
    end
  end
  return {
    now = now, pause_reason = paused, admitted = head.admitted, refused = tonumber(match(state.refused or '0', '%d+')),
    levels = levels, gates = gates,
  }
end
