-- Pauses the policy or one tenant, or resumes it. Resuming the policy also ends what the API's replies have taught.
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
    local bucket = use('scopes').by_value(value)
    bucket.algorithm.confirm(bucket) -- so that the tasks whose blame is pending go again
    use('scopes').reset(bucket)
  end
end

local function switch_tenant(tenant, reason)
  local bucket = use('paused').of(tenant)
  bucket.paused = reason ~= ''
  if bucket.paused then
    call('HSET', key.rules, '@paused=' .. tenant, reason)
    permit.void_reservations(bucket)
  else
    call('HDEL', key.rules, '@paused=' .. tenant)
    permit.freed({bucket})
  end
end

return function(request)
  if request.tenant ~= '' then
    switch_tenant(request.tenant, request.reason)
  elseif request.reason ~= '' then
    call('HSET', key.rules, '@paused', request.reason)
    permit.void_reservations()
  else
    resume()
  end
  paused = call('HGET', key.rules, '@paused')
  head.has_rules, head.dirty = call('EXISTS', key.rules) == 1, true
  last.clear()
end
