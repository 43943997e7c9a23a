-- Pauses the policy, or resumes it, which also ends any cooldown.
-- luacheck: read globals key now scope
-- luacheck: globals head paused

local feedback, permit = use('feedback'), use('permit')

local function reopen(gate)
  if gate.cool > now or gate.hold > 0 then
    gate.algorithm.reopen(gate)
    gate.dirty = true
    permit.freed({gate})
  end
end

return function(request)
  local reason = request.reason
  if reason ~= '' then
    call('HSET', key.rules, '@paused', reason)
    permit.lapse()
    paused = reason
  else
    call('HDEL', key.rules, '@paused')
    paused = false
    reopen(feedback.gate('', true))
    for _, value in ipairs(call('ZRANGE', key.limits('cooling'), -500, -1)) do
      reopen(feedback.gate('&' .. scope .. '=' .. value))
    end
  end
  head.ruled, head.dirty = call('EXISTS', key.rules) == 1, true
end
