-- A task whose call failed is set aside until it is known whose fault that was.
-- Its history then ends in ";kind,began,failed,credential,error", and afterwards in ";".
-- luacheck: read globals GUILTY key now pool

local places, scopes = use('places'), use('scopes')
local SHORT, LONG = SECOND, 3 * SECOND -- how long calls in flight get to speak: with nobody else in line, and with others
local PATIENCE = 120 * SECOND          -- the longest that it waits for another of its scope to be tried
local TAIL = 16                        -- how many of a lane's last waiters are looked at for a trial

local suspects = {}

function suspects.clear(p)
  p.history = match(p.history, '^[^;]*;')
end

-- verdict returns 'guilty' if the failure counts against the task, 'cleared' if it
-- goes again at no cost, and nil if that is not known yet.
function suspects.verdict(p)
  local kind, at, failed, with = match(p.history, ';(%a+),(%d+),(%d+),([^,]*)')
  if kind == 'hold' and not scopes.is_own(with) then return 'cleared' end
  local traits, age, closed = scopes.traits(p.lane.keys, with), now - failed, nil
  for _, b in ipairs(scopes.over(traits)) do
    if b.excuses >= at + 0 then return 'cleared' end
    if b.closed then closed = b end
  end
  local all, nearly, any = use('evidence').since(kind, traits, at + 0, failed + 0)
  if all then return 'guilty' end

  local others = call('EXISTS', key.line('oldest')) == 1
  local more_to_try = use('lanes').length(p.lane) > 0 or others and not any
  if age < (more_to_try and PATIENCE or others and LONG or SHORT) then return nil end
  if not closed then return (kind == 'down' or any) and 'guilty' or 'cleared' end
  if kind == 'hold' and any or kind == 'down' and nearly then
    scopes.open(closed)
    return 'guilty'
  end
  -- With nobody else to try, it goes to another member, or else is the trial itself.
  return (closed.next <= now or pool and use('members').any_in(p.lane.keys)) and 'cleared' or nil
end

-- trial_from picks the waiter of a lane to make a trial: from the far end, since bad
-- tasks come in runs, and one that has not failed. With none, it returns nil.
function suspects.trial_from(lane)
  local lanes = use('lanes')
  local length = lanes.length(lane)
  for index = length - 1, max(length - TAIL, 0), -1 do
    local p = lanes.at(lane, index)
    if p and not match(p.history, ';') then return p end
  end
end

-- judge attends to a suspect that is due. It offers a guilty one to hand_over, which may decline.
function suspects.judge(p, hand_over)
  local verdict = suspects.verdict(p)
  if verdict == 'cleared' then
    places.remove(p)
    suspects.clear(p)
    use('waiters').add(p)
  elseif not verdict or not hand_over(p, GUILTY) then
    call('ZADD', places.DUE, format('%d', now + SHORT / 5), p.name)
  end
end

return suspects
