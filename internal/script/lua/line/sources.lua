-- A pull walks the live classes together, in the line's one order. A source is a
-- class on that walk. The puller's own are served. Another's is only read: its
-- waiters are counted as going first, as many as its puller has room for.

local classes, turns, lanes, ready = use('classes'), use('turns'), use('lanes'), use('ready')
local sources = {}

local function before(a, b)
  if a.order ~= b.order then return a.order < b.order end
  -- One tenant's flows share a ticket, so they go by arrival. So do lanes that differ only in their class.
  local one_turn = a.lane.turn == b.lane.turn and (a.lane.keys == b.lane.keys or not a.own_ticket and not b.own_ticket)
  if a.ticket ~= b.ticket and not one_turn then return a.ticket < b.ticket end
  return a.place.arrival < b.place.arrival
end

-- foreign_front finds the first of another puller's waiters that is not yet counted.
local function foreign_front(source)
  source.entries = source.entries or ready.peek(source.class.name, source.room)
  while source.room > 0 do
    local best
    for _, e in ipairs(source.entries) do
      e.order = e.order or classes.order(e.lane)
      if not e.done and (not best or e.order < best.order or e.order == best.order and e.ticket < best.ticket) then best = e end
    end
    if not best then return nil end
    best.depth, best.others = best.depth or 0, best.others or 0
    best.place = lanes.at(best.lane, best.depth)
    if best.place then return best end
    if best.place == false then best.depth, source.room = best.depth + 1, source.room - 1 else sources.pass_lane(best) end
  end
end

-- pass_lane goes on to the next lane of a foreign entry's flow.
function sources.pass_lane(entry)
  local lane = ready.other_lane(entry, entry.others)
  if lane then entry.lane, entry.depth, entry.others = lane, 0, entry.others + 1 else entry.done = true end
end

-- count notes that the front of a foreign source goes first.
function sources.count(source)
  local entry = source.front
  entry.ticket, entry.depth = entry.ticket + turns.step(entry.place), entry.depth + 1
  source.room, source.front = source.room - 1, nil
end

-- first returns the source whose front is next in line, or nil once the puller's
-- own are all done. A second result of true says that there is more for another run.
function sources.first(all)
  local best, own
  for _, source in ipairs(all) do
    if not source.front and not source.done then
      if source.own then source.front = ready.front(source.class.name) else source.front = foreign_front(source) end
      if source.front == false then return nil, true end
      source.done = not source.front
      if source.front then source.front.order = classes.order(source.front.lane, source.rank) end
    end
    if not source.done then
      own = own or source.own
      if not best or before(source.front, best.front) then best = source end
    end
  end
  return own and best
end

-- refresh has the sources read again, after lanes were promoted. With `foreign`,
-- that includes those that have not been counted from.
function sources.refresh(all, foreign)
  for _, source in ipairs(all) do
    if not source.blocked and (source.own or foreign and source.room == source.class.room) then source.front, source.done, source.entries = nil, false, nil end
  end
end

return sources
