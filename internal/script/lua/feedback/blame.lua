-- A task whose call has failed is set aside until it is known whose fault that was: the task's or its scope's.
-- While the blame is pending, the task's history ends in ";kind,began,failed,credential,error". Afterwards it ends in ";".
-- A "+" after the credential marks one whose token changes.
-- luacheck: read globals key now pool

local places, scopes = use('places'), use('scopes')
-- How long the blame stays pending, so that other calls can succeed or fail:
local WAIT_ALONE = SECOND            -- with nobody else in line
local WAIT_WITH_OTHERS = 3 * SECOND  -- with others in line
local WAIT_FOR_TRIAL = 120 * SECOND  -- while a waiter in line could still show whether the scope works
local TAIL = 16 -- how many of a lane's last waiters are looked at for a trial
local TASK, SCOPE = 'task', 'scope'
local CHANCES = 3 -- how often a task is refused for a token that changes, while other tasks then pass, before it is blamed

local blame = {}

-- whose_fault returns TASK if a failure counts against its task, SCOPE if the task goes again at no cost,
-- and nil if that is not known yet.
local function whose_fault(place)
  local kind, began, failed, credential = match(place.history, ';(%a+),(%d+),(%d+),([^,+]*)')
  if kind == BLOCKED and not scopes.is_in_use(credential) then return SCOPE end
  local traits, tripped = scopes.traits(place.lane.keys, credential), nil
  for _, breaker in ipairs(scopes.over(traits)) do
    if breaker.at_fault_until >= began + 0 then return SCOPE end
    if breaker.tripped then tripped = breaker end
  end
  local mask = tripped and match(tripped.value, '^%a*') or 'mrt'
  local surely_in_all, maybe_in_all, in_widest = use('evidence').successes_since(kind, traits, began + 0, failed + 0, mask)
  if surely_in_all then return TASK end

  local others_wait = not scopes.is_tenants_alone(kind, traits) and call('EXISTS', key.line('oldest')) == 1
  local more_to_try = use('lanes').length(place.lane) > 0 or others_wait and not in_widest
  local wait = more_to_try and WAIT_FOR_TRIAL or others_wait and WAIT_WITH_OTHERS or WAIT_ALONE
  if now - failed < wait then return nil end

  if not tripped then return (kind == DOWN or in_widest) and TASK or SCOPE end
  if kind == BLOCKED and in_widest or kind == DOWN and maybe_in_all then
    scopes.reset(tripped)
    return TASK
  end
  -- No other task is left to try the scope. So this task goes again: as the trial, or to another member.
  local can_go = tripped.next_trial <= now or pool and use('members').any_untripped(place.lane.keys)
  return can_go and SCOPE or nil
end

-- trial_from picks the waiter of a lane that is to make a trial, or returns nil. It picks one that has
-- never failed, from the lane's far end, since bad tasks come in runs.
function blame.trial_from(lane)
  local lanes = use('lanes')
  local length = lanes.length(lane)
  for index = length - 1, max(length - TAIL, 0), -1 do
    local place = lanes.at(lane, index)
    if place and not match(place.history, ';') then return place end
  end
end

-- another_chance returns the history of a task that goes again though it seems to be at fault, or nil. The calls that have
-- passed since may have had a newer token. The history's second number counts how often the task has been singled out.
local function another_chance(history)
  local refusals, singled_out, rest = match(history, '^(%d+),(%d+)([^;]*;)' .. BLOCKED .. ',%d+,%d+,[^,]*%+,')
  return refusals and singled_out + 1 < CHANCES and format('%s,%d%s', refusals, singled_out + 1, rest) or nil
end

-- judge looks at a task whose blame is pending. If the fault was the scope's, the task gets its place back.
-- If it was the task's, the task is offered to hand_over, which reports whether the puller took it.
function blame.judge(place, hand_over)
  local fault = whose_fault(place)
  local excused = fault == SCOPE and match(place.history, '^[^;]*;') or fault == TASK and another_chance(place.history)
  if excused then
    places.remove(place)
    place.history = excused
    use('waiters').add(place)
  elseif not fault or not hand_over(place, TASK_FAULT) then
    call('ZADD', places.DUE, format('%d', now + BLAME_EVERY), place.name)
  end
end

return blame
