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
local MAX_CLASSES = 64  -- past so many, a queue's further types share the class "queue/"

local classes = {all = {}}
local by_name = {}

local function add(class)
  by_name[class.name], classes.all[#classes.all + 1] = class, class
  return class
end

do
  local fields = call('HGETALL', CLASSES)
  for i = 1, #fields, 2 do
    local waiters, seen, live, kept, room, rank, puller, backup, backup_until =
      match(fields[i + 1], '(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) ?(%S*) ?(%d*)')
    add({
      name = fields[i], waiters = waiters + 0, asked_at = seen + 0, live_until = live + 0, covered_until = kept + 0,
      room = room + 0, rank = rank + 0, puller = puller, backup = backup, backup_until = tonumber(backup_until),
    })
  end
end

function classes.get(name)
  return by_name[name] or
    add({name = name, waiters = 0, asked_at = now, live_until = 0, covered_until = 0, room = 0, rank = 0, puller = '-', dirty = true})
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
  local class = classes.get(name)
  class.waiters, class.dirty = max(class.waiters + n, 0), true
end

function classes.is_live(name)
  return by_name[name] ~= nil and by_name[name].live_until > now
end

-- offer records that a puller has room for so many of a class, or that it has none.
function classes.offer(class, puller, room, rank, kept)
  -- The word of the puller with the most room stands, since one with less may soon have none.
  local stands = class.puller ~= puller and class.room > room and class.live_until - now > OFFER_LASTS / 2 and not kept
  if room > 0 and stands then
    class.backup, class.backup_until = puller, now + OFFER_LASTS
  elseif room > 0 then
    if class.puller ~= puller then class.backup, class.backup_until = class.puller, class.live_until end
    class.live_until, class.covered_until, class.room, class.rank, class.puller = now + OFFER_LASTS, kept or 0, room, rank, puller
  elseif classes.of_callers(class.name) then
    class.live_until, class.covered_until = 0, 0
  elseif class.puller == puller then
    class.live_until, class.covered_until = class.backup_until or 0, 0
    if class.backup_until then class.puller, class.room, class.backup_until = class.backup, 1, nil end
  elseif class.backup == puller then
    class.backup_until = nil
  end
  class.asked_at, class.dirty = now, true
end

on_save(function()
  for _, class in ipairs(classes.all) do
    if class.waiters == 0 and call('EXISTS', key.line('ready', class.name)) == 0 then
      call('HDEL', CLASSES, class.name)
    elseif class.dirty then
      local raw = format('%d %d %d %d %d %d %s', class.waiters, class.asked_at, class.live_until, class.covered_until, class.room, class.rank, class.puller)
      if (class.backup_until or 0) > now then raw = format('%s %s %d', raw, class.backup, class.backup_until) end
      call('HSET', CLASSES, class.name, raw)
    end
  end
end)

return classes
