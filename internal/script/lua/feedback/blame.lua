-- A task whose call failed is set aside until it is known whose fault that was.
-- Its history then ends in ";kind,began,failed,credential,error", and afterwards in ";".
-- luacheck: read globals key now pool

local places, scopes = use('places'), use('scopes')
local SHORT, LONG = SECOND, 3 * SECOND -- how long calls in flight get to speak: with nobody else in line, and with others
local PATIENCE = 120 * SECOND          -- the longest that it waits for another of its scope to be tried
local TAIL = 16                        -- how many of a lane's last waiters are looked at for a trial

local blame = {}

function blame.clear(place)
  place.history = match(place.history, '^[^;]*;')
end

-- verdict returns 'guilty' if the failure counts against the task, 'cleared' if it
-- goes again at no cost, and nil if that is not known yet.
function blame.verdict(place)
  local kind, at, failed, with = match(place.history, ';(%a+),(%d+),(%d+),([^,]*)')
  if kind == BLOCKED and not scopes.is_own(with) then return 'cleared' end
  local traits, age, tripped = scopes.traits(place.lane.keys, with), now - failed, nil
  for _, bucket in ipairs(scopes.over(traits)) do
    if bucket.at_fault_until >= at + 0 then return 'cleared' end
    if bucket.tripped then tripped = bucket end
  end
  local all, nearly, any = use('evidence').since(kind, traits, at + 0, failed + 0)
  if all then return 'guilty' end

  local others = call('EXISTS', key.line('oldest')) == 1
  local more_to_try = use('lanes').length(place.lane) > 0 or others and not any
  if age < (more_to_try and PATIENCE or others and LONG or SHORT) then return nil end
  if not tripped then return (kind == DOWN or any) and 'guilty' or 'cleared' end
  if kind == BLOCKED and any or kind == DOWN and nearly then
    scopes.reset(tripped)
    return 'guilty'
  end
  -- With nobody else to try, it goes to another member, or else is the trial itself.
  return (tripped.next_trial <= now or pool and use('members').any_in(place.lane.keys)) and 'cleared' or nil
end

-- trial_from picks the waiter of a lane to make a trial: from the far end, since bad
-- tasks come in runs, and one that has not failed. With none, it returns nil.
function blame.trial_from(lane)
  local lanes = use('lanes')
  local length = lanes.length(lane)
  for index = length - 1, max(length - TAIL, 0), -1 do
    local place = lanes.at(lane, index)
    if place and not match(place.history, ';') then return place end
  end
end

-- judge attends to a suspect that is due. It offers a guilty one to hand_over, which may decline.
function blame.judge(place, hand_over)
  local verdict = blame.verdict(place)
  if verdict == 'cleared' then
    places.remove(place)
    blame.clear(place)
    use('waiters').add(place)
  elseif not verdict or not hand_over(place, TASK_FAULT) then
    call('ZADD', places.DUE, format('%d', now + BLAME_EVERY), place.name)
  end
end

return blame
