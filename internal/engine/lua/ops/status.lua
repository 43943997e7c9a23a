-- The state of the limits, for one request's keys.
-- result  the time, the pause's reason, calls admitted and refused;
--         for each limit: amount, period, burst, remaining and time until full;
--         then for each gate: its value, cooldown left, hold, learned gap,
--         reason, and what the API reports is left of requests and of tokens

local feedback = use('feedback')

return function(keys)
  local values = {now, paused or '', head.admitted, tonumber(match(state.refused or '0', '%d+'))}
  local function add(...)
    for _, v in ipairs({...}) do values[#values + 1] = v end
  end
  for _, l in ipairs(limits) do
    local b = bucket(l, value_of(keys, l.per))
    local remaining, full_at = b.algorithm.level(b)
    add(b.amount, b.period, b.burst, max(remaining, 0), min(max(full_at - now, 0), NEVER))
  end
  local function add_gate(gate, gate_keys)
    local requests, tokens = feedback.reported(gate_keys, 'requests'), feedback.reported(gate_keys, 'tokens')
    add(gate.value, max(gate.cool - now, 0), gate.hold, gate.algorithm.learned_gap(gate), gate.reason,
      requests.algorithm.remaining(requests), tokens.algorithm.remaining(tokens))
  end
  add_gate(feedback.gate('', true), keys)
  if scope ~= '-' then
    for _, value in ipairs(call('ZRANGE', prefix .. 'cooling', -20, -1)) do
      local gate_keys = '&' .. scope .. '=' .. value
      add_gate(feedback.gate(gate_keys), gate_keys)
    end
  end
  return values
end
