-- A lane that waits for its own tenant's or model's bucket is parked behind that
-- bucket, so that it holds up nobody else and no pull has to step over it.
--
-- held:BUCKET  sorted set of "ticket.stamp lane" by order; see ready.lua
-- parked       sorted set of those buckets, by when they should have room
-- where        hash of lane -> "ticket.stamp bucket"; with no bucket, it is ready on that ticket.
--              A "!" after the stamp says that others wait for the lane's claims
-- drawn        hash of "bucket tenant!priority" -> the tenant's last ticket behind that bucket
-- luacheck: read globals forget key now put state

local places, classes, turns, ready = use('places'), use('classes'), use('turns'), use('ready')
local PARKED, WHERE, DRAWN = key.line('parked'), key.line('where'), key.line('drawn')
local PAGE = 50
-- A new config may make room sooner, so each bucket is looked at again: in
-- RECHECK, or as soon as PAGE looks a second get round to it.
local RECHECK = 5 * SECOND

local parking = {}
local occupied

local function any()
  if occupied == nil then occupied = call('EXISTS', PARKED) == 1 end
  return occupied
end

-- position returns a lane's spot, which is its ticket and stamp, and the bucket that it is behind.
local function position(lane)
  local ticket, stamp, pinned, bucket_id = match(call('HGET', WHERE, lane.name) or '', '^(%d+)([.%d]*)(!?) (.*)')
  return ticket and {ticket = ticket + 0, stamp = stamp}, bucket_id, pinned == '!'
end
parking.position = position

-- pin has a parked lane keep its ticket when it is promoted.
function parking.pin(lane, spot, bucket_id)
  call('HSET', WHERE, lane.name, format('%d%s! %s', spot.ticket, spot.stamp, bucket_id))
end

local function member_of(lane, spot)
  return format('%016d%s %s', spot.ticket, spot.stamp, lane.name)
end

local function put_behind(lane, spot, bucket_id, order)
  call('ZADD', key.line('held', bucket_id), order, member_of(lane, spot))
  call('HSET', WHERE, lane.name, format('%d%s %s', spot.ticket, spot.stamp, bucket_id))
  occupied = true
end

local function ready_on_ticket(lane, spot)
  ready.add_on_ticket(lane, spot)
  call('HSET', WHERE, lane.name, format('%d%s ', spot.ticket, spot.stamp))
end

local function spot_of(member, order)
  if not member then return nil end
  local ticket, stamp, name = match(member, '(%d+)(%S*) (%S+)')
  return {lane = places.lane(name), ticket = tonumber(ticket), stamp = stamp, order = order + 0}
end

local function first_behind(bucket_id)
  return spot_of(unpack(call('ZRANGE', key.line('held', bucket_id), 0, 0, 'WITHSCORES')))
end

local function first_of_order(bucket_id, order)
  return spot_of(call('ZRANGEBYSCORE', key.line('held', bucket_id), order, order, 'LIMIT', 0, 1)[1], order)
end

-- park moves a ready lane behind a bucket. A time says when that has room.
function parking.park(entry, bucket, time)
  local lane, ticket = entry.lane, entry.ticket
  -- The lanes behind a bucket take turns among themselves, whatever their tenants got elsewhere.
  local head = first_behind(bucket.id)
  local first = not entry.own_ticket and head and (head.order == entry.order and head or first_of_order(bucket.id, entry.order))
  if first then
    local rival = ticket < first.ticket and use('lanes').first(first.lane)
    if rival then ticket = max(ticket, first.ticket - turns.step(rival)) end
    ticket = min(ticket, first.ticket + turns.step(entry.place))
  elseif not entry.own_ticket then
    -- Every other lane may have been promoted, and still wait for its puller.
    local round = call('HGET', DRAWN, bucket.id .. ' !' .. lane.priority)
    if round then ticket = min(ticket, round + turns.step(entry.place)) end
  end
  if turns.has_other_lanes(lane) then
    -- One tenant's lanes behind one bucket must not all have the same turn.
    local field = bucket.id .. ' ' .. lane.turn
    local last = call('HGET', DRAWN, field)
    if last and not entry.own_ticket then ticket = max(ticket, last + turns.step(entry.place)) end
    call('HSET', DRAWN, field, format('%d', max(ticket, (last or 0) + 0)))
  end
  ready.remove(entry)
  put_behind(lane, {ticket = ticket, stamp = entry.stamp}, bucket.id, entry.order)
  -- The first lane's worker may run out of handlers, and another class's lane could then go sooner.
  if head and head.lane.class ~= lane.class then
    local due = time or (call('ZSCORE', PARKED, bucket.id) or 0) + 0
    if due < now + RECHECK then time = min(due, now + PULL_EVERY) end
  end
  if not time then return end
  local recheck = bucket.algorithm.recheck or RECHECK
  if time > now + recheck then time = min(time, now + recheck + call('ZCARD', PARKED) * SECOND / PAGE) end
  call('ZADD', PARKED, format('%d', time), bucket.id)
end

-- release takes a lane from behind a bucket, which is then due if others are left.
local function take_from_behind(lane, spot, bucket_id)
  local held, field = key.line('held', bucket_id), bucket_id .. ' ' .. lane.turn
  call('ZREM', held, member_of(lane, spot))
  if (call('HGET', DRAWN, field) or math.huge) + 0 <= spot.ticket then call('HDEL', DRAWN, field) end
  local others = call('EXISTS', held) == 1
  if others then call('ZADD', PARKED, format('%d', now), bucket_id) else call('ZREM', PARKED, bucket_id) end
  return others
end

-- note_round keeps the lowest ticket that this run has promoted from a bucket, as long as several lanes take turns there.
local noted = {}
local function note_round(bucket_id, promoted, others)
  local field = bucket_id .. ' !' .. promoted.lane.priority
  if noted[field] then return true end
  if not others then return call('HDEL', DRAWN, field) == 1 end
  noted[field] = true
  call('HSET', DRAWN, field, format('%d', promoted.ticket))
  return true
end

-- promote readies the first lane behind a bucket that someone can serve. One at a
-- time is enough, and keeps a busy model from costing a step for each of its tenants.
-- A lane that others wait behind keeps its ticket, or they would take what it waited for.
-- So does one that waited for a member, which a waiter that can have any would take first.
function parking.promote(bucket_id)
  for _ = 1, PAGE do
    local first = first_behind(bucket_id)
    if not first then return call('ZREM', PARKED, bucket_id) end
    local others = take_from_behind(first.lane, first, bucket_id)
    local contested = note_round(bucket_id, first, others)
    if contested and classes.is_live(first.lane.class) or select(3, position(first.lane)) or match(bucket_id, '^@pool:[^*]') then
      ready_on_ticket(first.lane, first)
    else
      ready.add_lane(first.lane, true)
      call('HDEL', WHERE, first.lane.name)
    end
    if not others or classes.is_live(first.lane.class) then return end
  end
end

-- promote_due does so for the buckets that should have room. After a limit has
-- changed that may be any of them, so they are gone through a page at a time.
function parking.promote_due()
  if state.recheck_line then
    local page = call('ZSCAN', PARKED, state.recheck_line, 'COUNT', 4 * PAGE)
    for i = 1, #page[2], 2 do call('ZADD', PARKED, 0, page[2][i]) end
    if page[1] + 0 == 0 then forget('recheck_line') else put('recheck_line', page[1]) end
  end
  if not any() then return end
  for _, id in ipairs(call('ZRANGEBYSCORE', PARKED, '-inf', format('%d', now), 'LIMIT', 0, PAGE)) do parking.promote(id) end
end

-- next_time is when the first parked bucket should have room.
function parking.next_time()
  if state.recheck_line then return now end
  return any() and call('ZRANGE', PARKED, 0, 0, 'WITHSCORES')[2]
end

-- rivals looks at the lanes parked behind a waiter's buckets. It returns a bucket
-- behind which an earlier one waits, and whether that one is to be promoted first.
-- If there is none, the third result lists the buckets that are due.
function parking.rivals(entry, list, cost)
  local due = {}
  for _, bucket in ipairs(any() and list or due) do
    local time = bucket.keyed and (cost[bucket.limit.unit] or 0) > 0 and call('ZSCORE', PARKED, bucket.id)
    local first = time and first_behind(bucket.id)
    if first then
      local is_due = time + 0 <= now
      local goes_first = first.ticket < entry.ticket or
        first.ticket == entry.ticket and (not entry.own_ticket or member_of(first.lane, first) < member_of(entry.lane, entry))
      -- Lanes that differ only in their class go by arrival, as a tenant's tasks and its callers.
      local sibling = entry.lane and first.lane.turn == entry.lane.turn and first.lane.keys == entry.lane.keys
      local theirs = sibling and classes.is_live(first.lane.class) and use('lanes').first(first.lane)
      if theirs then goes_first = theirs.arrival < entry.place.arrival end
      if first.order < entry.order or first.order == entry.order and goes_first then
        return bucket, is_due or not classes.is_live(first.lane.class)
      end
      if is_due then due[#due + 1] = bucket.id end
    end
  end
  return nil, false, due
end

-- trade_tickets follows the serving of an entry. Lanes that differ only in their class go by arrival, so the entry
-- may have used the earlier turn of such a lane. That lane then gets the entry's ticket, or one turn would serve
-- their tenant again and again. It reports whether there was such a lane.
function parking.trade_tickets(entry)
  local lane = entry.lane
  if not classes.all[2] or not turns.has_other_lanes(lane) or not (entry.own_ticket or any()) then return false end
  for _, class in ipairs(classes.all) do
    local sibling = class.name ~= lane.class and class.live_until > now and places.lane(class.name .. lane.keys .. '!' .. lane.priority)
    local spot, bucket_id
    if sibling then spot, bucket_id = position(sibling) end
    if spot and member_of(lane, spot) < member_of(lane, entry) then
      if bucket_id == '' then
        ready.remove_on_ticket(sibling, spot)
        ready_on_ticket(sibling, entry)
      else
        call('ZREM', key.line('held', bucket_id), member_of(sibling, spot))
        put_behind(sibling, entry, bucket_id, classes.order(sibling))
      end
      return true
    end
  end
  return false
end

-- look_again has the bucket that a lane is parked behind, if any, looked at now.
function parking.look_again(lane)
  local _, bucket_id = position(lane)
  if bucket_id and bucket_id ~= '' then call('ZADD', PARKED, 0, bucket_id) end
end

-- unfile takes an empty lane out of the line, wherever it is.
function parking.remove_lane(lane)
  local spot, bucket_id = position(lane)
  if not spot then return ready.remove_lane(lane) end
  if bucket_id == '' then return ready.remove_on_ticket(lane, spot) end
  take_from_behind(lane, spot, bucket_id)
  call('HDEL', WHERE, lane.name)
end

-- mend makes sure that a lane is where the line believes, which it is unless keys were lost.
function parking.repair(lane)
  local spot, bucket_id = position(lane)
  if not spot then return ready.repair(lane) end
  if bucket_id == '' then return ready.add_on_ticket(lane, spot) end
  call('ZADD', PARKED, 'NX', 0, bucket_id)
  if not call('ZSCORE', key.line('held', bucket_id), member_of(lane, spot)) then
    put_behind(lane, spot, bucket_id, classes.order(lane))
  end
end

return parking
