-- Whose fault is a bad reply? Each is evidence against the whole API, and against
-- its call's model, route and tenant. A success that started later clears it. Once
-- ENOUGH different tasks have failed with none between, the scope that they all
-- share is stopped. Until then, and until a trial fails too, a task is only a suspect.
--
-- evidence:KIND:SCOPE  "failures first ok heard": how many there are and when the first
--                      began; when the latest success began; when the latest failure was heard of
-- luacheck: read globals key now ttl

local scopes = use('scopes')
local ENOUGH = 5
local KEPT = 900 * SECOND
-- Calls that start within MARGIN of each other may reach the API in either order.
local MARGIN = 100000
local SCOPES = {'', 'm', 'r', 't'}

local evidence = {}

-- read returns the records of some kinds of failure for a call's scopes. Being blocked is a
-- credential's own, and any other failure a member's.
local function read(kinds, traits)
  local records, names = {}, {}
  for _, kind in ipairs(kinds) do
    for _, part in ipairs(SCOPES) do
      local whose = kind == BLOCKED and traits.c or traits.p
      local name = key.line('evidence', format('%s:%s:%s&%s', kind, whose, part, traits[part] or ''))
      records[#records + 1] = {name = name, part = part}
      names[#records] = name
    end
  end
  for i, raw in ipairs(call('MGET', unpack(names))) do
    local failures, first, ok, heard = match(raw or '0 0 0 0', '(%d+) (%d+) (%d+) (%d+)')
    local r = records[i]
    r.stored, r.failures, r.first, r.ok, r.heard = raw, failures + 0, first + 0, ok + 0, heard + 0
  end
  return records
end

local function write(r)
  call('SET', r.name, format('%d %d %d %d', r.failures, r.first, r.ok, r.heard), 'PX', ttl(now + KEPT))
end

-- succeed notes that the API took calls, of which the latest began at a time.
function evidence.succeed(traits, at)
  for _, r in ipairs(read({DOWN, BLOCKED, RATE_LIMITED}, traits)) do
    if r.stored and at > r.ok and (r.failures > 0 or r.ok <= r.heard + MARGIN) then
      if at > r.first then r.failures = 0 end
      r.ok = at
      write(r)
    end
  end
  for _, bucket in ipairs(scopes.over(traits)) do
    if bucket.tripped and at >= bucket.tripped_at then scopes.reset(bucket) end
  end
end

-- culprit returns the mask of the scope to stop, if any.
local function mask_to_trip(kind, records)
  local mask = ''
  for _, r in ipairs(records) do
    if r.failures >= ENOUGH then mask = mask .. r.part end
  end
  local whole = records[1].failures >= ENOUGH
  if kind == BLOCKED then return 'c' .. ((whole or mask ~= '') and mask or 'mrt') end
  -- Where nothing passes, the cooldown is the answer to "too fast".
  if kind == RATE_LIMITED then return mask ~= '' and not whole and mask end
  return (whole or mask ~= '') and mask
end

-- fail notes a failure: down, hold or pace. A task that has failed before is no
-- news of its scope. It returns the breaker that excuses the task, if one does.
function evidence.fail(kind, traits, request)
  local stopped, excuse = false, nil
  for _, bucket in ipairs(scopes.over(traits)) do
    if bucket.tripped and request.at >= bucket.tripped_at then
      if not request.failed_before then bucket.algorithm.confirm(bucket) end
      bucket.next_trial, bucket.reason = max(bucket.next_trial, now + request.wait), request.reason
      if kind ~= RATE_LIMITED or bucket.kind == RATE_LIMITED then bucket.kind = kind end
      scopes.remember(bucket)
    end
    if request.at <= bucket.at_fault_until and (kind ~= RATE_LIMITED or bucket.kind == RATE_LIMITED) then excuse = excuse or bucket end
    stopped = stopped or bucket.tripped and bucket.kind == kind
  end
  if excuse then return excuse end
  local records = read({kind}, traits)
  for _, r in ipairs(records) do
    if not request.failed_before and not stopped then
      if r.failures == 0 then r.first = request.at end
      r.failures = r.failures + 1
    end
    -- Only a success from now on speaks against this task.
    r.heard = now
    r.ok = min(r.ok, request.at)
    write(r)
  end
  local mask = not stopped and (not request.failed_before or kind == BLOCKED) and mask_to_trip(kind, records)
  if not mask then return nil end
  local bucket = scopes.breaker((traits.p ~= '' and 'p' or '') .. mask, traits)
  bucket.algorithm.trip(bucket, kind, request.reason)
  bucket.next_trial = now + request.wait
  scopes.remember(bucket)
  use('permit').void_reservations(bucket)
  return kind == RATE_LIMITED and bucket or nil
end

-- since tells what has passed of the calls that began after a failed one: `all` if some
-- surely have in each of its scopes, `nearly` if some may have, and `any` if some have in the widest.
-- A call may have gone well after its time, so only one that began after it was heard of is sure.
function evidence.since(kind, traits, at, heard)
  local all, nearly, records = true, true, read({kind}, traits)
  for _, r in ipairs(records) do
    all, nearly = all and r.ok > max(at + MARGIN, heard), nearly and r.ok > at
  end
  return all, nearly, records[1].ok > at + MARGIN
end

return evidence
