-- Pauses the policy, or resumes it, which also ends what the API's replies have taught.
-- luacheck: read globals key
-- luacheck: globals head last paused

local feedback, permit = use('feedback'), use('permit')
local PAGE = 500

local function reopen(gate)
  gate.algorithm.reopen(gate)
  gate.dirty = true
  permit.freed({gate})
end

local function resume()
  call('HDEL', key.rules, '@paused')
  reopen(feedback.whole())
  for _, value in ipairs(call('ZRANGE', key.limits('cooling'), -PAGE, -1)) do reopen(feedback.gate_of(value)) end
  for _, value in ipairs(call('ZRANGE', key.line('breakers'), -PAGE, -1)) do
    local b = use('scopes').by_value(value)
    b.algorithm.confirm(b) -- so that its suspects go again
    use('scopes').open(b)
  end
end

return function(request)
  if request.reason ~= '' then
    call('HSET', key.rules, '@paused', request.reason)
    permit.lapse()
  else
    resume()
  end
  paused = request.reason ~= '' and request.reason
  head.ruled, head.dirty = call('EXISTS', key.rules) == 1, true
  last.keys = nil
end
