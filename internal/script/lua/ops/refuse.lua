-- Records a bad reply, and makes the calls wait that would get it too. It also tells the task whose fault the reply was.
-- luacheck: read globals head now pool put state
-- luacheck: globals last

local feedback = use('feedback')
local REPORT_SUCCESS_FOR = 900 * SECOND -- how long after a bad reply successes are of use
local DOUBTED_WAIT = 5 * SECOND         -- the wait in place of one that is over the ceiling, until a second call confirms it
local PASSED_LATELY = 10 * SECOND       -- how long a success shows that some process has credentials

local function count_refusal()
  -- The second count is one that format version 1 reads.
  local refused, second_count = match(state.refused or '0 0', '(%d+) (%d+)')
  put('refused', format('%d %d', refused + 1, second_count + 1))
end

-- start_cooldown stops a gate's calls for the wait that the reply named. With the kind RATE_LIMITED it also lowers their rate.
local function start_cooldown(gate, request, kind)
  local wait = request.wait
  -- A wait that is over the ceiling may be about that one request, so it is doubted in the first refusal of an episode.
  -- The calls that are booked as the last episode's cooldown ends do not show that any has passed since.
  local any_passed = gate.count > 0 and (gate.ok >= gate.episode or now - gate.cooldown_end > DOUBTED_WAIT)
  if request.wait_was_cut and request.at >= gate.episode and (any_passed or gate.episode == 0) then
    wait, kind = min(wait, DOUBTED_WAIT), QUOTA_SPENT
  end
  gate.algorithm.refuse(gate, request.at > 0 and request.at or now, wait, kind, request.reason)
  feedback.note_cooldown(gate)
end

-- slow_down deals with a reply that is rate limited or overloaded. scope_at_fault is set if a breaker explains it.
--
-- A task is singled out if it is refused again while other calls pass and few are refused. The task
-- itself is then the cause, and its refusal must not slow the others down.
local function slow_down(gate, request, reply, scope_at_fault)
  local refused_before = request.last > 0
  local passed_since, refused_since = max(gate.passed - request.passed, 0), max(gate.refused - request.refused, 0)
  local others_passed = refused_before and gate.ok > request.last
  reply.many_refused = refused_before and passed_since < 4 * refused_since
  reply.singled_out = not scope_at_fault and not reply.many_refused and (others_passed or request.was_singled_out)
  gate.refused = gate.refused + 1
  if scope_at_fault or reply.singled_out then
    -- The rate that this episode has taught was not the API's.
    if scope_at_fault or gate.episode == request.episode then gate.algorithm.unlearn(gate) end
  elseif request.kind == RATE_LIMITED and use('chance').tolerates(gate, request.at, request.wait) then
    return
  elseif request.kind == RATE_LIMITED and (not refused_before or others_passed) then
    start_cooldown(gate, request, RATE_LIMITED)
  elseif request.wait > 0 or request.kind == OVERLOADED and request.max_down == 0 then
    start_cooldown(gate, request, QUOTA_SPENT) -- a wait that teaches no rate
  end
end

-- add_evidence counts the reply against its scopes. It returns the breaker that explains the reply, if one does.
local function add_evidence(request)
  local wait = request.wait
  if request.wait_was_cut then request.wait = min(wait, DOUBTED_WAIT) end
  local traits = use('scopes').traits(request.keys, request.credential)
  local breaker = use('evidence').fail(request.kind == OVERLOADED and DOWN or request.kind, traits, request)
  request.wait = wait
  return breaker
end

-- down_too_long reports whether a scope has been down for the policy's max_down, so that its tasks spend retries again.
local function down_too_long(breaker, request)
  if not breaker or not breaker.tripped or breaker.kind ~= DOWN then return false end
  if request.at - breaker.tripped_at < request.max_down then return false end
  -- A task does not pay for one member's outage while another member would take it.
  return not (pool and use('members').any_untripped(request.keys))
end

local function judge(gate, request, reply)
  local kind, had_permit = request.kind, request.at > 0
  if kind == QUOTA_SPENT or kind == RATE_LIMITED and not had_permit then
    start_cooldown(gate, request, kind)
    if had_permit and state.masks then
      use('evidence').concerned(kind, use('scopes').traits(request.keys, request.credential), request)
    end
    if not had_permit and not gate.keyed then put('all_cool_until', format('%d', gate.cooldown_end)) end
    return
  end
  if not had_permit then request.at = now end
  if kind == BLOCKED and not use('scopes').is_in_use(request.credential) then
    reply.scope_fault = true -- the call's key has been replaced since
    return
  end
  local can_trip = kind == BLOCKED or kind == RATE_LIMITED or request.max_down > 0
  local breaker = can_trip and add_evidence(request)
  local too_long = down_too_long(breaker, request)
  reply.scope_fault = breaker and not too_long
  reply.spends_retry = too_long or kind == DOWN and request.max_down == 0
  if kind == RATE_LIMITED or kind == OVERLOADED then
    slow_down(gate, request, reply, kind == RATE_LIMITED and breaker or reply.scope_fault)
  end
end

-- hold_for_credential deals with a call that was never made, since its credential could not be had.
local function hold_for_credential(request)
  put('heard', '1')
  put('watch', format('%d', now + REPORT_SUCCESS_FOR))
  if request.kind == BLOCKED then count_refusal() end
  last.clear()
  local traits = use('scopes').traits(request.keys, request.credential)
  -- The trials come soon, since they may go to a process that has the credential.
  request.wait = min(request.wait, SECOND)
  -- A process that can serve no tenant leaves the line to those that do.
  if traits.own_account and request.lacks_all and (state.ok or 0) + 0 > now - PASSED_LATELY then
    use('evidence').hold(use('scopes').breaker('w', traits), request)
    return {now = now, scope_fault = true}
  end
  -- If the tenant's calls pass meanwhile, another process has its credential. The task then only steps aside.
  local gate = feedback.gate(request.keys)
  gate.refused, gate.dirty = max(gate.refused, 1), true -- so that it keeps the time of its latest success
  if feedback.tenant_of(gate.value) and gate.ok > now - min(request.lacked_for, PASSED_LATELY) then
    return {now = now, scope_fault = true, cooldown = SECOND}
  end
  use('evidence').hold(use('evidence').breaker_for('c', request.kind, traits), request)
  return {now = now, scope_fault = true}
end

return function(request)
  if request.certain then return hold_for_credential(request) end
  feedback.name(request.keys, request.quota)
  local gate, reply = feedback.gate(request.keys), {now = now}
  if not head.resent then
    if request.kind ~= DOWN then count_refusal() end
    put('heard', '1')
    put('watch', format('%d', now + REPORT_SUCCESS_FOR))
    use('journal').drop(gate)
    gate.algorithm.uncount(gate, request.at > 0 and request.at or now)
    judge(gate, request, reply)
    gate.dirty = true
    last.clear()
  end
  reply.cooldown = max(gate.cooldown_end - now, 0)
  reply.passed, reply.refused, reply.episode = gate.passed, gate.refused, gate.episode
  return reply
end
