-- A pull walks all the live classes together, in the line's one order. A source is one class on that walk:
--   class    the class
--   own      set if this puller can start its waiters, which are then served
--   room     for a foreign source, which is another puller's: how many more of its waiters may be counted as going first
--   front    its next entry, if that has been read
--   done     set once it has nothing more for this pull
--   blocked  the shared bucket that its front waits for, if that is why it is done
-- A foreign source is only read. Its entries keep how far they have been counted: `depth` waiters of their lane,
-- after `lanes_passed` other lanes of their flow.

local classes, turns, lanes, ready = use('classes'), use('turns'), use('lanes'), use('ready')
local PAGE, MAX_READS = 8, 400 -- a foreign source's entries are read a page at a time, and a run reads only so many waiters
local sources, reads = {}, 0

-- goes_before orders two entries of different classes.
local function goes_before(a, b)
  if a.order ~= b.order then return a.order < b.order end
  -- One tenant's flows share its ticket, so they go by arrival. So do its lanes that differ only in their class.
  local share_a_turn = a.lane.turn == b.lane.turn and (a.lane.keys == b.lane.keys or not a.own_ticket and not b.own_ticket)
  if a.ticket ~= b.ticket and not share_a_turn then return a.ticket < b.ticket end
  return a.place.arrival < b.place.arrival
end

-- first_entry returns the entry with the earliest turn, of those that are not done.
local function first_entry(entries)
  local first
  for _, entry in ipairs(entries) do
    entry.order = entry.order or classes.order(entry.lane)
    local is_earlier = not first or entry.order < first.order or entry.order == first.order and entry.ticket < first.ticket
    if is_earlier and not entry.done then first = entry end
  end
  return first
end

-- read_on adds a page to a foreign source's entries, once the walk has come to the last of them.
local function read_on(source)
  local entries = source.entries or {}
  source.entries = entries
  if entries.complete or entries[1] and not entries[#entries].depth then return end
  local page = ready.peek(source.class.name, #entries, PAGE)
  for _, entry in ipairs(page) do entries[#entries + 1] = entry end
  entries.complete = #page < PAGE
end

-- foreign_front returns the entry of a foreign source's first waiter that has not been counted, or nil.
local function foreign_front(source)
  while source.room > 0 and reads < MAX_READS do
    read_on(source)
    local entry = first_entry(source.entries)
    if not entry then return nil end
    reads = reads + 1
    entry.depth, entry.lanes_passed = entry.depth or 0, entry.lanes_passed or 0
    entry.place = lanes.at(entry.lane, entry.depth)
    if entry.place then return entry end
    if entry.place == false then
      -- A waiter that has left counts against the room.
      entry.depth, source.room = entry.depth + 1, source.room - 1
    else
      sources.pass_lane(entry)
    end
  end
end

-- pass_lane moves a foreign entry on to the next lane of its flow.
function sources.pass_lane(entry)
  local lane = ready.other_lane(entry, entry.lanes_passed)
  if lane then
    entry.lane, entry.depth, entry.lanes_passed = lane, 0, entry.lanes_passed + 1
  else
    entry.done = true
  end
end

-- count moves a foreign source past its front, as if that waiter had been served.
function sources.count(source)
  local entry = source.front
  entry.ticket, entry.depth = entry.ticket + turns.step(entry.place), entry.depth + 1
  source.room, source.front = source.room - 1, nil
end

-- first returns the source whose front is next in line, or nil once all the puller's own sources are done.
-- A second result of true says that finding a front takes another run.
function sources.first(all)
  local first, any_own
  for _, source in ipairs(all) do
    if not source.front and not source.done then
      if source.own then source.front = ready.front(source.class.name) else source.front = foreign_front(source) end
      if source.front == false then return nil, true end
      source.done = not source.front
      if source.front then source.front.order = classes.order(source.front.lane, source.rank) end
    end
    if not source.done then
      any_own = any_own or source.own
      if not first or goes_before(source.front, first.front) then first = source end
    end
  end
  return any_own and first
end

-- refresh makes the puller's own sources read their fronts again, after the ready lanes have changed.
-- With foreign_too, so do the foreign sources of which nothing has been counted yet.
function sources.refresh(all, foreign_too)
  for _, source in ipairs(all) do
    local can_restart = source.own or foreign_too and source.room == classes.offered_room(source.class)
    if can_restart and not source.blocked then source.front, source.done, source.entries = nil, false, nil end
  end
end

return sources
