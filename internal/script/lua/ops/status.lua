-- The state of the limits, for one request's keys.
-- luacheck: read globals bucket head key limits now paused state value_of

local feedback = use('feedback')

local function describe(gate)
  local requests, tokens = feedback.reported(gate, 'requests'), feedback.reported(gate, 'tokens')
  return {
    value = gate.value, reason = gate.reason, cooldown = max(gate.cool - now, 0),
    gap = gate.algorithm.learned_gap(gate),
    requests = requests.algorithm.remaining(requests), tokens = tokens.algorithm.remaining(tokens),
  }
end

return function(request)
  local levels, gates = {}, {describe(feedback.whole())}
  for i, l in ipairs(limits) do
    local b = bucket(l, value_of(request.keys, l.per))
    local remaining, full_at = b.algorithm.level(b)
    levels[i] = {
      amount = b.amount, period = b.period, burst = b.burst,
      remaining = max(remaining, 0), reset_after = min(max(full_at - now, 0), NEVER),
      used = max(b.burst - remaining, 0), reserved = l.settles and use('unsettled').reserved(b),
    }
  end
  for _, value in ipairs(call('ZRANGE', key.limits('cooling'), -20, -1)) do
    gates[#gates + 1] = describe(feedback.gate_of(value))
  end
  local breakers = {}
  for _, value in ipairs(call('ZRANGE', key.line('breakers'), -20, -1)) do
    local b, member = use('scopes').by_value(value), match(value, '^p%a*&([^&]*)') or ''
    breakers[#breakers + 1] = b.closed and {
      scope = value, kind = b.kind, reason = b.reason, age = now - b.since, next_trial = max(b.next - now, 0),
      alone = (state['ok' .. member] or 0) + 0 < b.since, lanes = call('ZCARD', key.line('held', b.id)),
    } or nil
  end
  return {
    now = now, lanes = call('ZCARD', key.line('oldest')), pause_reason = paused,
    admitted = head.admitted, refused = tonumber(match(state.refused or '0', '%d+')),
    levels = levels, gates = gates, breakers = breakers,
  }
end
