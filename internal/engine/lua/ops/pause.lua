-- Pauses the policy, or resumes it, which also ends any cooldown.
-- args  the reason, or '' to resume

local feedback, permit = use('feedback'), use('permit')

local function reopen(gate)
  if gate.cool > now or gate.hold > 0 then
    gate.algorithm.reopen(gate)
    gate.dirty = true
    permit.freed({gate})
  end
end

return function(_, _, reason)
  local rules = prefix .. 'rules'
  if reason ~= '' then
    call('HSET', rules, '@paused', reason)
    permit.lapse()
    paused = reason
  else
    call('HDEL', rules, '@paused')
    paused = false
    reopen(feedback.gate('', true))
    for _, value in ipairs(call('ZRANGE', prefix .. 'cooling', -500, -1)) do
      reopen(feedback.gate('&' .. scope .. '=' .. value))
    end
  end
  head.ruled, head.dirty = call('EXISTS', rules) == 1, true
  return {}
end
