-- Records that the API turned a call away or failed it, and has the scope wait that explains that.
-- luacheck: read globals head key now pool put state ttl
-- luacheck: globals keep_until last

local feedback, permit = use('feedback'), use('permit')
local WATCH = 900 * SECOND -- how long successes are reported after a bad reply
local RETRY_LONG = 5 * SECOND

local function cool(gate, request, kind)
  local wait = request.wait
  -- A wait that is over the ceiling may be about that request alone, until another gets it too.
  if request.wait_was_cut and request.at >= gate.episode and (gate.count > 0 or gate.episode == 0) then
    wait, kind = min(wait, RETRY_LONG), QUOTA_SPENT
  end
  gate.algorithm.refuse(gate, request.at > 0 and request.at or now, wait, kind, request.reason)
  permit.void_reservations(gate)
  keep_until = max(keep_until, gate.cooldown_end + 4 * gate.scale)
  if gate.keyed then
    local cooling = key.limits('cooling')
    call('ZREMRANGEBYSCORE', cooling, '-inf', format('%d', now))
    call('ZADD', cooling, format('%d', gate.cooldown_end + 4 * gate.scale), gate.value)
    call('PEXPIRE', cooling, ttl(max(keep_until, head.expires)))
  end
end

-- slow_down deals with "too fast" or "overloaded". A task that is refused again,
-- while others pass and few are refused, is itself the cause: it must not stop them.
local function slow_down(gate, request, reply, excused)
  local passed, others = max(gate.passed - request.passed, 0), max(gate.refused - request.refused, 0)
  local others_passed = request.last > 0 and gate.ok > request.last
  reply.many_refused = request.last > 0 and passed < 4 * others
  reply.singled_out = not excused and not reply.many_refused and (others_passed or request.was_singled_out)
  gate.refused = gate.refused + 1
  if excused or reply.singled_out then
    if excused or gate.episode == request.episode then gate.algorithm.unlearn(gate) end
  elseif request.kind == RATE_LIMITED and (request.last == 0 or others_passed) then
    cool(gate, request, RATE_LIMITED)
  elseif request.wait > 0 or request.kind == OVERLOADED and request.max_down == 0 then
    cool(gate, request, QUOTA_SPENT)
  end
end

local function hear(gate, request, reply)
  local kind = request.kind
  if request.at == 0 and kind == RATE_LIMITED or kind == QUOTA_SPENT then return cool(gate, request, kind) end
  local scopes, breaker = use('scopes'), nil
  if request.at == 0 then request.at = now end
  if kind == BLOCKED and not scopes.is_own(request.credential) then
    reply.scope_fault = true -- its key has been replaced since
    return
  end
  if kind == BLOCKED or kind == RATE_LIMITED or request.max_down > 0 then
    local wait = request.wait
    if request.wait_was_cut then request.wait = min(wait, RETRY_LONG) end
    breaker = use('evidence').fail(kind == OVERLOADED and DOWN or kind, scopes.traits(request.keys, request.credential), request)
    request.wait = wait
  end
  local overdue = breaker and breaker.tripped and breaker.kind == DOWN and request.at - breaker.tripped_at >= request.max_down
  -- A task does not pay for one member's outage while another would take it.
  if overdue and pool and use('members').any_in(request.keys) then overdue = false end
  reply.scope_fault = breaker and not overdue
  reply.spends_retry = overdue or kind == DOWN and request.max_down == 0
  if kind == RATE_LIMITED or kind == OVERLOADED then slow_down(gate, request, reply, kind == RATE_LIMITED and breaker or reply.scope_fault) end
end

return function(request)
  feedback.name(request.keys, request.quota)
  local gate, reply = feedback.gate(request.keys), {now = now}
  if not head.resent then
    if request.kind ~= DOWN then
      local refused, blameless = match(state.refused or '0 0', '(%d+) (%d+)')
      put('refused', format('%d %d', refused + 1, blameless + 1))
    end
    put('heard', '1')
    put('watch', format('%d', now + WATCH))
    use('journal').drop(gate)
    gate.algorithm.uncount(gate, request.at > 0 and request.at or now)
    hear(gate, request, reply)
    gate.dirty, last.keys = true, nil
  end
  reply.cooldown, reply.passed, reply.refused, reply.episode = max(gate.cooldown_end - now, 0), gate.passed, gate.refused, gate.episode
  return reply
end
