-- Puts waiters in the line and takes them out, keeping its parts in step.
-- luacheck: read globals bucket limits value_of

local places, lanes = use('places'), use('lanes')
local waiters = {}

local function open_lane(p)
  use('turns').enter(p)
  use('ready').file(p.lane)
end

-- add gives a waiter its place: the last, or by its arrival if it has one. It
-- returns how many are before it in its lane.
function waiters.add(p)
  local arrived = p.since > 0
  places.add(p)
  local rank, new
  if arrived then
    rank, new = lanes.insert(p)
    if rank == 0 and not new then use('parking').look_again(p.lane) end
  else
    rank = lanes.append(p) - 1
    new = rank == 0
  end
  if new then open_lane(p) end
  return rank
end

-- keep stores the place of a task that came back by its delay, and makes sure that it is still in its lane.
function waiters.keep(p)
  places.add(p)
  if lanes.may_lack(p) and select(2, lanes.insert(p)) then use('turns').enter(p) end
  use('parking').mend(p.lane)
end

function waiters.remove(p)
  places.remove(p)
  if p.aside then return end
  local parking = use('parking')
  -- Callers come and go while a lane stands still, and their lanes are short.
  if use('classes').of_callers(p.lane.class) then lanes.erase(p) end
  local first = lanes.first(p.lane)
  if first == nil then
    parking.unfile(p.lane)
    use('turns').exit(p.lane)
  elseif not first or first.since > p.since then
    parking.look_again(p.lane)
  end
end

-- overflowing returns a leaky bucket whose queue has no room for a waiter.
function waiters.overflowing(p, cost)
  for _, l in ipairs(limits) do
    if l.kind == 'leaky' and not l.member then
      local b = bucket(l, value_of(p.lane.keys, l.per))
      local queued = b.keyed and lanes.length(p.lane) or places.size
      if queued * (cost[l.unit] or 0) >= b.algorithm.queue(b) or b.algorithm.overflows(b) then return b end
    end
  end
end

return waiters
