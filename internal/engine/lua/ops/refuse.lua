-- Records that the API turned a call away, and starts a cooldown.
-- args    the call's time (0 for now), the wait, the kind (pace, wait, hold, or
--         none if the task is suspected of being the cause), and a reason
-- result  the cooldown left; calls accepted so far, and those refused for no fault of theirs

local feedback, permit = use('feedback'), use('permit')

return function(keys, _, args)
  local at, wait, kind, reason = match(args, '(%d+) (%d+) (%S+) (%S+)')
  local refused, blameless = match(state.refused or '0 0', '(%d+) (%d+)')
  local gate = feedback.gate(keys, kind == 'hold')
  if not head.resent then
    refused, blameless = refused + 1, blameless + (kind == 'none' and 0 or 1)
    put('refused', format('%d %d', refused, blameless))
    if kind ~= 'none' then
      gate.algorithm.refuse(gate, at == '0' and now or tonumber(at), tonumber(wait), kind, reason)
      gate.dirty = true
      put('heard', '1')
      permit.lapse()
      keep_until = max(keep_until, gate.cool + 4 * gate.scale)
      if gate.keyed then
        local cooling = prefix .. 'cooling'
        call('ZREMRANGEBYSCORE', cooling, '-inf', format('%d', now))
        call('ZADD', cooling, format('%d', gate.cool + 4 * gate.scale), gate.value)
        call('PEXPIRE', cooling, ttl(max(keep_until, head.expires)))
      end
    end
  end
  return {max(gate.cool - now, 0), tonumber(state.passed or 0), tonumber(blameless)}
end
