-- Records that the API turned a call away, and starts a cooldown.
-- luacheck: read globals head key now put state ttl
-- luacheck: globals keep_until

local feedback, permit = use('feedback'), use('permit')

return function(request)
  local kind = request.kind
  local refused, blameless = match(state.refused or '0 0', '(%d+) (%d+)')
  local gate = feedback.gate(request.keys, kind == 'hold')
  if not head.resent then
    refused, blameless = refused + 1, blameless + (kind == 'none' and 0 or 1)
    put('refused', format('%d %d', refused, blameless))
    if kind ~= 'none' then
      gate.algorithm.refuse(gate, request.at > 0 and request.at or now, request.wait, kind, request.reason)
      gate.dirty = true
      put('heard', '1')
      permit.lapse(gate)
      use('journal').drop(gate)
      keep_until = max(keep_until, gate.cool + 4 * gate.scale)
      if gate.keyed then
        call('ZREMRANGEBYSCORE', key.limits('cooling'), '-inf', format('%d', now))
        call('ZADD', key.limits('cooling'), format('%d', gate.cool + 4 * gate.scale), gate.value)
        call('PEXPIRE', key.limits('cooling'), ttl(max(keep_until, head.expires)))
      end
    end
  end
  return {cooldown = max(gate.cool - now, 0), passed = tonumber(state.passed or 0), refused = tonumber(blameless)}
end
