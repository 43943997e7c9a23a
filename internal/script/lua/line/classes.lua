-- A class is the waiters that the same pullers can start. Its name is "queue/type" for tasks,
-- and "@process/" for one process's callers. With each pull, a puller offers room for so many of a
-- class. The class is live while an offer holds, and only then is quota kept for its waiters.
-- The waiters of a class that is not live keep their places, and hold up nobody.
--
-- classes  hash of class -> "waiters asked_at live_until covered_until room rank puller", and then perhaps
--          "backup backup_until backup_room":
--   waiters        how many of the class wait
--   asked_at       when a puller last asked for the class
--   live_until     until when the offer holds. room and puller are the offer's, and rank is its queue's under strict priority
--   covered_until  until when that puller keeps up with the class alone, so that other pullers need not look
--   backup         another puller, whose offer of backup_room holds until backup_until
-- luacheck: read globals key now on_save

local CLASSES = key.line('classes')
local MAX_CLASSES = 64 -- past so many, a queue's further types share the class "queue/"

local classes = {all = {}}
local by_name = {}

local function add(class)
  by_name[class.name] = class
  classes.all[#classes.all + 1] = class
  return class
end

do
  local fields = call('HGETALL', CLASSES)
  for i = 1, #fields, 2 do
    local waiters, asked_at, live_until, covered_until, room, rank, puller, backup, backup_until, backup_room =
      match(fields[i + 1], '(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) ?(%S*) ?(%d*) ?(%d*)')
    add({
      name = fields[i], waiters = waiters + 0, asked_at = asked_at + 0,
      live_until = live_until + 0, covered_until = covered_until + 0, room = room + 0, rank = rank + 0, puller = puller,
      backup = backup, backup_until = tonumber(backup_until), backup_room = tonumber(backup_room) or 1,
    })
  end
end

-- get returns a class, and makes it if it is new.
function classes.get(name)
  return by_name[name] or add({
    name = name, waiters = 0, asked_at = now, live_until = 0, covered_until = 0, room = 0, rank = 0, puller = '-', dirty = true,
  })
end

-- order is a number that sorts lanes by priority, and then by their queues' ranks. The lowest goes first.
function classes.order(lane, rank)
  return (rank or classes.get(lane.class).rank) - 1000 * lane.priority
end

function classes.of_callers(name)
  return string.sub(name, 1, 1) == '@'
end

-- choose returns the name of the class for a new waiter that asks for a class by name.
function classes.choose(name)
  if by_name[name] or #classes.all < MAX_CLASSES or classes.of_callers(name) then return name end
  return match(name, '^[^/]*/')
end

function classes.count(name, change)
  local class = classes.get(name)
  class.waiters, class.dirty = max(class.waiters + change, 0), true
end

function classes.is_live(name)
  return by_name[name] ~= nil and by_name[name].live_until > now
end

-- offered_room is how many of a class's waiters its puller and its backup can start.
function classes.offered_room(class)
  return class.room + ((class.backup_until or 0) > now and class.backup_room or 0)
end

-- withdraw ends a puller's offer. If that was the offer in force, the backup's takes its place.
local function withdraw(class, puller)
  if classes.of_callers(class.name) then
    class.live_until, class.covered_until = 0, 0
  elseif class.puller == puller then
    class.live_until, class.covered_until = class.backup_until or 0, 0
    if class.backup_until then class.puller, class.room, class.backup_until = class.backup, class.backup_room, nil end
  elseif class.backup == puller then
    class.backup_until = nil
  end
end

-- offer records that a puller has room for so many of a class. A room of 0 withdraws its offer.
-- covered_until is nil unless the puller keeps up with the class alone.
function classes.offer(class, puller, room, rank, covered_until)
  class.asked_at, class.dirty = now, true
  if room == 0 then return withdraw(class, puller) end
  local is_rival = class.puller ~= puller
  -- A fresh offer of more room stays in force, since a puller with less room may soon have none.
  if is_rival and class.room > room and class.live_until - now > OFFER_LASTS / 2 and not covered_until then
    class.backup, class.backup_until, class.backup_room = puller, now + OFFER_LASTS, room
    return
  end
  if is_rival then class.backup, class.backup_until, class.backup_room = class.puller, class.live_until, class.room end
  class.puller, class.room, class.rank = puller, room, rank
  class.live_until, class.covered_until = now + OFFER_LASTS, covered_until or 0
end

on_save(function()
  for _, class in ipairs(classes.all) do
    if class.waiters == 0 and call('EXISTS', key.line('ready', class.name)) == 0 then
      call('HDEL', CLASSES, class.name)
    elseif class.dirty then
      local raw = format('%d %d %d %d %d %d %s',
        class.waiters, class.asked_at, class.live_until, class.covered_until, class.room, class.rank, class.puller)
      if (class.backup_until or 0) > now then
        raw = format('%s %s %d %d', raw, class.backup, class.backup_until, class.backup_room)
      end
      call('HSET', CLASSES, class.name, raw)
    end
  end
end)

return classes
