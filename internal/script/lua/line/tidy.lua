-- What a pull does for the line besides serving it. Each step is bounded.
--
-- out            hash of puller -> the number of its last pull, then a line "waiter call place" for each waiter
--                that the pull gave it. The puller's next pull confirms that it has dealt with them.
--                Where calls have records, a last line RECEIVED says that the puller has had the pull's reply
-- undone:PULLER  where calls have records, what "out" had for a pull that was undone in its puller's absence
-- luacheck: read globals forget keeps_records key now on_save put state ttl

local places, classes = use('places'), use('classes')
local OUT = key.line('out')
local RECEIVED = '\n+'
local PAGE = 50
local AUDIT_AFTER = 30 * SECOND -- the tasks of a class that no puller has asked for in this time may have been deleted

local tidy = {}

-- hand_out records what a pull gave, as a list of lines.
function tidy.hand_out(puller, serial, given)
  call('HSET', OUT, puller, serial .. '\n' .. table.concat(given, '\n'))
  call('ZADD', places.DUE, format('%d', now + PULLER_GONE), '#' .. puller)
end

local function serial_of(pull) return match(pull, '^%d+') + 0 end

-- each_given calls a function with the place and the call's ID of each waiter that a pull gave.
local function each_given(pull, visit)
  for name, id, raw in string.gmatch(pull, '\n(%S+) (%S+) ([^\n]+)') do visit(places.decode(name, raw), id) end
end

function tidy.note_received(puller, serial)
  local pull = call('HGET', OUT, puller)
  if pull and serial_of(pull) == serial then call('HSET', OUT, puller, pull .. RECEIVED) end
end

-- take_pull removes a puller's last pull from "out", and returns it, or false.
local function take_pull(puller)
  local pull = call('ZREM', places.DUE, '#' .. puller) == 1 and call('HGET', OUT, puller)
  if pull then call('HDEL', OUT, puller) end
  return pull
end

local function restore_place(place)
  if places.read(place.name) then return end
  if place.aside then places.add(place, now) else use('waiters').add(place) end
end

local function withdraw_call(place, id)
  use('ending').withdraw(place.lane.keys, id, true)
end

-- confirm ends a puller's last pull. handled is the number of the last pull that the puller has dealt with.
-- If that is another, the reply was lost. The pull's waiters then get their places back, and its calls cost nothing.
function tidy.confirm(puller, handled)
  local pull = take_pull(puller)
  if pull and serial_of(pull) ~= handled then
    each_given(pull, withdraw_call)
    each_given(pull, restore_place)
  end
  local undone = keeps_records and not pull and call('GET', key.records('undone:' .. puller))
  if undone then call('DEL', key.records('undone:' .. puller)) end
  if undone and serial_of(undone) ~= handled then each_given(undone, withdraw_call) end
end

-- suspend_call frees the slots and the money of a call that its silent puller has probably never heard of.
-- If the call is made after all, its renewal or its ending charges it.
local function suspend_call(place, id)
  if state.jobs_until and use('jobs').lease_of(id) then return end
  use('permit').free_slots(place.lane.keys, id)
  local record = keeps_records and use('records').read(id)
  -- After an outage, the record's lease has run out first, and it has been charged an estimate.
  if record and (not record.charge or record.charge.estimated) then use('records').charge(record, {amount = 0}) end
end

-- undo_pull gives the waiters of a silent puller's last pull their places back.
-- If the puller had the pull's reply, the calls may be in flight, and are left to their leases.
local function undo_pull(puller)
  local pull = take_pull(puller)
  if not pull then return end
  each_given(pull, restore_place)
  if string.sub(pull, -#RECEIVED) == RECEIVED then return end
  each_given(pull, suspend_call)
  if keeps_records then call('SET', key.records('undone:' .. puller), pull, 'PX', ttl(now + LATE_ENDING)) end
end

-- drop_pulls forgets the unconfirmed pulls of a queue's tasks, so that those tasks never get their places back.
-- The pullers must serve no other queue.
function tidy.drop_pulls(queue)
  local pulls = call('HGETALL', OUT)
  for i = 1, #pulls, 2 do
    if match(pulls[i + 1], '^%d+\n([^:*]*)') == queue then take_pull(pulls[i]) end
  end
end

-- overdue deals with a page of the sorted set "due", and reports whether there may be more. It undoes unconfirmed pulls,
-- and returns tasks that were set aside to their lanes. It lists in reply.expired the tasks that are past their deadline.
-- A task that is near its deadline is offered to hand_over, which reports whether the puller took it.
function tidy.overdue(reply, hand_over)
  local names = call('ZRANGEBYSCORE', places.DUE, '-inf', format('%d', now), 'LIMIT', 0, PAGE)
  for _, name in ipairs(names) do
    local puller = match(name, '^#(.*)')
    local place = not puller and places.read(name)
    if puller then
      undo_pull(puller)
    elseif not place then
      call('ZREM', places.DUE, name)
    elseif place.deadline == 0 or place.deadline - now > DEADLINE_LEAD then
      local blame_is_pending = match(place.history, ';%a')
      if blame_is_pending then
        use('blame').judge(place, hand_over)
      else
        places.remove(place)
        use('waiters').add(place)
      end
    elseif place.deadline <= now then
      reply.expired[#reply.expired + 1] = {name = name}
      call('ZADD', places.DUE, format('%d', now + SECOND), name)
    elseif not hand_over(place, DENIED) then
      call('ZADD', places.DUE, format('%d', min(now + DEADLINE_LEAD / 4, place.deadline)), name)
    end
  end
  return #names == PAGE
end

-- add_waiters adds a lane's first waiters to a list, until the list has a page of them.
local function add_waiters(found, lane)
  for index = 0, PAGE - #found - 1 do
    local place = use('lanes').at(lane, index)
    if place == nil then break end
    found[#found + 1] = place or nil
  end
end

local function ready_waiters(class)
  local found = {}
  for _, entry in ipairs(use('ready').peek(class.name, 0, PAGE)) do add_waiters(found, entry.lane) end
  return found
end

-- parked_waiters finds some of a class's waiters whose lanes are not ready. No index leads
-- from a class to those lanes, so each call scans one more page of all the lanes.
local function parked_waiters(class)
  local found = {}
  local page = call('ZSCAN', key.line('oldest'), state.lane_cursor or 0, 'COUNT', 4 * PAGE)
  for i = 1, #page[2], 2 do
    local lane = places.lane(page[2][i])
    if lane.class == class.name then add_waiters(found, lane) end
  end
  if found[1] then return found end -- the page is scanned again, until none of the class is left in it
  if page[1] + 0 > 0 then
    put('lane_cursor', page[1])
  else
    forget('lane_cursor')
    class.asked_at, class.dirty = now, true -- so that the next pass does not follow at once
  end
  return found
end

-- abandoned drops a page of a dead process's callers, once in a run, and reports whether there may be more. If audit is a list,
-- it adds some tasks that no puller has lately asked for, so that the worker can check whether they still exist.
local has_dropped = false
function tidy.abandoned(audit)
  for _, class in ipairs(classes.all) do
    if classes.of_callers(class.name) then
      if now - class.asked_at > PULLER_GONE and not has_dropped then
        has_dropped = true
        local gone = ready_waiters(class)
        if not gone[1] then gone = parked_waiters(class) end
        for _, place in ipairs(gone) do use('waiters').remove(place) end
      end
    elseif audit and not audit[1] and now - class.asked_at > AUDIT_AFTER then
      for i, place in ipairs(ready_waiters(class)) do audit[i] = {name = place.name} end
      class.asked_at, class.dirty = now, true
    end
  end
  return has_dropped
end

-- sweep deletes what is left of a line with no waiters. It reports whether there is more.
function tidy.sweep()
  forget('pace')
  local oldest, parked = key.line('oldest'), key.line('parked')
  local leftovers = {}
  for i, name in ipairs({'tenants', 'totals', 'turns', 'flows', 'where', 'drawn', 'claims'}) do leftovers[i] = key.line(name) end
  if #classes.all == 0 and call('EXISTS', oldest, parked, unpack(leftovers)) == 0 then return false end
  local names, buckets = call('ZRANGE', oldest, 0, PAGE), call('ZRANGE', parked, 0, PAGE)
  for _, name in ipairs(names) do
    local lane = places.lane(name)
    call('UNLINK', key.line('lane', name), key.line('more', lane.class .. '&' .. lane.turn), key.line('ready', lane.class))
    call('ZREM', oldest, name)
  end
  for _, id in ipairs(buckets) do
    call('UNLINK', key.line('held', id))
    call('ZREM', parked, id)
  end
  for _, class in ipairs(classes.all) do class.waiters = 0 end
  on_save(function()
    if places.size == 0 then call('UNLINK', unpack(leftovers)) end
  end)
  return #names > PAGE or #buckets > PAGE
end

return tidy
