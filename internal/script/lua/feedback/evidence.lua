-- Decides when a scope's breaker trips. Each bad reply is evidence against four scopes: the whole API, and
-- the call's model, route and tenant. A success that began later clears a scope's evidence. Once ENOUGH different
-- tasks have failed with no success between, the breaker of the narrowest scope that they all share trips.
--
-- evidence:KIND:WHOSE:SCOPE  "failures first_began success_began heard_at":
--   failures       how many tasks have failed since the last success, of which the first began at first_began
--   success_began  when the latest call that succeeded began
--   heard_at       when the latest failure was reported
-- luacheck: read globals key now ttl

local scopes = use('scopes')
local ENOUGH = 5
local KEPT_FOR = 900 * SECOND
-- Calls that begin within MARGIN of each other may reach the API in either order.
local MARGIN = 100000
-- The letters of the four scopes, as in a mask; see scopes.lua. The whole API's record comes first.
local LETTERS = {'', 'm', 'r', 't'}

local evidence = {}

-- whose_matter names those whom a kind of bad reply concerns. Unless that is one tenant,
-- being blocked is one credential's matter, and any other kind is one member's.
local function whose_matter(kind, traits)
  if scopes.is_tenants_alone(kind, traits) then return traits.t .. '=' end
  return kind == BLOCKED and traits.c or traits.p
end

-- read returns the records of a call's four scopes, for each of some kinds of bad reply.
local function read(kinds, traits)
  local records, names = {}, {}
  for _, kind in ipairs(kinds) do
    local whose = whose_matter(kind, traits)
    for _, letter in ipairs(LETTERS) do
      local name = key.line('evidence', format('%s:%s:%s&%s', kind, whose, letter, traits[letter] or ''))
      records[#records + 1] = {name = name, kind = kind, letter = letter}
      names[#records] = name
    end
  end
  for i, raw in ipairs(call('MGET', unpack(names))) do
    local failures, first_began, success_began, heard_at = match(raw or '0 0 0 0', '(%d+) (%d+) (%d+) (%d+)')
    local record = records[i]
    record.stored, record.failures, record.first_began = raw, failures + 0, first_began + 0
    record.success_began, record.heard_at = success_began + 0, heard_at + 0
  end
  return records
end

local function write(record)
  local raw = format('%d %d %d %d', record.failures, record.first_began, record.success_began, record.heard_at)
  call('SET', record.name, raw, 'PX', ttl(now + KEPT_FOR))
end

-- succeed records that the API accepted some calls, of which the latest began at a time.
function evidence.succeed(traits, began)
  for _, record in ipairs(read({DOWN, BLOCKED, RATE_LIMITED}, traits)) do
    -- Once a success is known to have followed the last refusal, further ones say nothing new.
    -- But a call that is still in flight may yet fail, and this success then shows that the API was up meanwhile.
    local follows_refusal = record.stored and (record.failures > 0 or record.success_began <= record.heard_at + MARGIN)
    if began > record.success_began and (follows_refusal or record.kind == DOWN) then
      if began > record.first_began then record.failures = 0 end
      record.success_began = began
      write(record)
    end
  end
  for _, breaker in ipairs(scopes.over(traits)) do
    if breaker.tripped and began >= breaker.tripped_at then scopes.reset(breaker) end
  end
end

-- mask_to_trip returns the mask of the scope whose breaker should trip, or false.
local function mask_to_trip(kind, records, doubtful)
  local mask = ''
  for _, record in ipairs(records) do
    if record.failures >= ENOUGH then mask = mask .. record.letter end
  end
  local whole_api_fails = records[1].failures >= ENOUGH
  local enough = whole_api_fails or mask ~= ''
  -- One blocked call is enough to hold the calls that are just like it, unless its reply may be about that call alone.
  if doubtful and not enough then return false end
  if kind == BLOCKED then return 'c' .. (enough and mask or 'mrt') end
  -- Where every call is rate limited, a cooldown is the answer, and no breaker.
  if kind == RATE_LIMITED then return enough and not whole_api_fails and mask end
  return enough and mask
end

-- note_failed_trial updates a tripped breaker after one of its trials has had a bad reply.
local function note_failed_trial(breaker, kind, request)
  if not request.failed_before then breaker.algorithm.confirm(breaker) end
  breaker.next_trial, breaker.reason = max(breaker.next_trial, now + request.wait), request.reason
  if kind ~= RATE_LIMITED or breaker.kind == RATE_LIMITED then breaker.kind = kind end
  scopes.remember(breaker)
end

-- concerned lists the breakers over a call that its bad reply says something of. It says nothing of other tenants' calls if it
-- is one tenant's matter, nor of one kind of stop if a breaker of its own kind explains it. Those breakers get their trial back.
function evidence.concerned(kind, traits, request)
  local all, list, is_explained = scopes.over(traits), {}, false
  local is_tenants_alone = scopes.is_tenants_alone(kind, traits)
  local function is_beyond_tenant(breaker) return is_tenants_alone and not match(breaker.value, '^%a*t') end
  for _, breaker in ipairs(all) do
    is_explained = is_explained or breaker.tripped and breaker.kind == kind and not is_beyond_tenant(breaker)
  end
  for _, breaker in ipairs(all) do
    if not (is_beyond_tenant(breaker) or is_explained and breaker.tripped and breaker.kind ~= kind) then
      list[#list + 1] = breaker
    elseif breaker.tripped and request.at >= breaker.tripped_at then
      breaker.algorithm.void_trial(breaker)
      scopes.remember(breaker)
      use('permit').freed({breaker})
    end
  end
  return list
end

-- breaker_for returns the breaker of the scope with a mask that a call is in, narrowed to its member or its own account.
function evidence.breaker_for(mask, kind, traits)
  if scopes.is_tenants_alone(kind, traits) then mask = match(mask, '^[^t]*') .. 't' end
  return scopes.breaker((traits.p ~= '' and 'p' or '') .. mask, traits)
end

local function trip(breaker, kind, request)
  breaker.algorithm.trip(breaker, kind, request.reason)
  breaker.next_trial = now + request.wait
  scopes.remember(breaker)
  use('permit').void_reservations(breaker)
end

-- hold trips a breaker for want of a credential, which needs no evidence.
function evidence.hold(breaker, request)
  if not breaker.tripped then trip(breaker, request.kind, request) end
  breaker.algorithm.confirm(breaker)
  breaker.next_trial, breaker.kind, breaker.reason = now + request.wait, request.kind, request.reason
  scopes.remember(breaker)
end

-- fail records a bad reply, whose kind is DOWN, BLOCKED or RATE_LIMITED. It returns the breaker whose scope is at fault,
-- if that is known. A task that has failed before adds no evidence, since the fault may be its own.
function evidence.fail(kind, traits, request)
  local tripped_already, at_fault = false, nil
  for _, breaker in ipairs(evidence.concerned(kind, traits, request)) do
    if breaker.tripped and request.at >= breaker.tripped_at then note_failed_trial(breaker, kind, request) end
    local explains_kind = kind ~= RATE_LIMITED or breaker.kind == RATE_LIMITED
    if request.at <= breaker.at_fault_until and explains_kind then at_fault = at_fault or breaker end
    tripped_already = tripped_already or breaker.tripped and breaker.kind == kind
  end
  if at_fault then return at_fault end

  local records = read({kind}, traits)
  for _, record in ipairs(records) do
    if not request.failed_before and not tripped_already then
      if record.failures == 0 then record.first_began = request.at end
      record.failures = record.failures + 1
    end
    record.heard_at = now
    -- Only a success that is reported from now on can show that a refusal was this task's fault.
    if kind ~= DOWN then record.success_began = min(record.success_began, request.at) end
    write(record)
  end

  local may_trip = not tripped_already and (not request.failed_before or kind == BLOCKED)
  local mask = may_trip and mask_to_trip(kind, records, request.doubtful)
  if not mask then return nil end
  local breaker = evidence.breaker_for(mask, kind, traits)
  trip(breaker, kind, request)
  -- For the other kinds, the scope is at fault only once a trial has failed too.
  return kind == RATE_LIMITED and breaker or nil
end

-- successes_since tells whether calls have succeeded after one that began and failed at these times. The results are:
--   1. true if each of the call's four scopes has surely had a later success
--   2. true if each of those in a mask may have had one
--   3. true if the whole API has had one
-- A call may go well after its booked time. So a success is surely later only if it began after the failure was reported.
function evidence.successes_since(kind, traits, began, failed, mask)
  local records, surely_in_all, maybe_in_all = read({kind}, traits), true, true
  for _, record in ipairs(records) do
    surely_in_all = surely_in_all and record.success_began > max(began + MARGIN, failed)
    maybe_in_all = maybe_in_all and (record.success_began > began or not string.find(mask, record.letter, 1, true))
  end
  return surely_in_all, maybe_in_all, records[1].success_began > began + MARGIN
end

return evidence
