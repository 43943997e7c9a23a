-- A class is the waiters that the same pullers can start: "queue/type" for tasks,
-- and "@process/" for callers. It is live while some puller has room for it. The
-- waiters of a class that is not live keep their places, and hold up nobody.
--
-- classes  hash of class -> "waiters seen live kept room rank puller":
--   seen    when a puller last asked for it    live  until when that puller has room
--   room    for how many it had room           rank  its queue's under strict priority, from 0
--   kept    until when that puller keeps up with it alone
-- luacheck: read globals key now on_save

local CLASSES = key.line('classes')
local LEASE = 450000    -- how long a puller's word holds; it looks again in under half of that
local MAX_CLASSES = 64  -- past so many, a queue's further types share the class "queue/"

local classes = {all = {}}
local by_name = {}

local function add(c)
  by_name[c.name], classes.all[#classes.all + 1] = c, c
  return c
end

do
  local fields = call('HGETALL', CLASSES)
  for i = 1, #fields, 2 do
    local waiters, seen, live, kept, room, rank, puller = match(fields[i + 1], '(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+)')
    add({
      name = fields[i], waiters = waiters + 0, seen = seen + 0, live = live + 0, kept = kept + 0,
      room = room + 0, rank = rank + 0, puller = puller,
    })
  end
end

function classes.get(name)
  return by_name[name] or
    add({name = name, waiters = 0, seen = now, live = 0, kept = 0, room = 0, rank = 0, puller = '-', dirty = true})
end

-- order sorts lanes by priority, and then by their queues' ranks. The lowest goes first.
function classes.order(lane, rank)
  return (rank or classes.get(lane.class).rank) - 1000 * lane.priority
end

function classes.of_callers(name)
  return string.sub(name, 1, 1) == '@'
end

-- choose returns the class for a new waiter.
function classes.choose(name)
  if by_name[name] or #classes.all < MAX_CLASSES or classes.of_callers(name) then return name end
  return match(name, '^[^/]*/')
end

function classes.count(name, n)
  local c = classes.get(name)
  c.waiters, c.dirty = max(c.waiters + n, 0), true
end

function classes.is_live(name)
  return by_name[name] ~= nil and by_name[name].live > now
end

-- offer records that a puller has room for so many of a class, or that it has none.
function classes.offer(c, puller, room, rank, kept)
  -- The word of the puller with the most room stands, since one with less may soon have none.
  local stands = c.puller ~= puller and c.room > room and c.live - now > LEASE / 2 and not kept
  if room > 0 and not stands then
    c.live, c.kept, c.room, c.rank, c.puller = now + LEASE, kept or 0, room, rank, puller
  elseif room == 0 and (c.puller == puller or classes.of_callers(c.name)) then
    c.live, c.kept = 0, 0
  end
  c.seen, c.dirty = now, true
end

on_save(function()
  for _, c in ipairs(classes.all) do
    if c.waiters == 0 and call('EXISTS', key.line('ready', c.name)) == 0 then
      call('HDEL', CLASSES, c.name)
    elseif c.dirty then
      local raw = format('%d %d %d %d %d %d %s', c.waiters, c.seen, c.live, c.kept, c.room, c.rank, c.puller)
      call('HSET', CLASSES, c.name, raw)
    end
  end
end)

return classes
