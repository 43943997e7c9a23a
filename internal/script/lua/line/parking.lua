-- A lane that waits for a keyed bucket, such as its tenant's or its model's, or for a budget, is parked behind
-- that bucket. It then holds up no other lane, and no pull has to step over it. When the
-- bucket should have room, the first lane behind it is promoted: made ready again.
--
-- The lanes behind one bucket take turns by their own tickets, whatever turns their tenants have
-- had elsewhere. A lane's spot is its ticket and its stamp, which breaks ties and opens with a dot.
-- An entry is a ready lane with its spot; see ready.lua. lane.turn is "tenant!priority"; see turns.lua.
--
-- held:BUCKET  sorted set of the lanes parked behind a bucket, as "ticket.stamp lane". The score is the
--              lane's order: its queue's rank and its priority, which come before any ticket
-- parked       sorted set of those buckets, scored by when each should have room
-- where        hash of lane -> "ticket.stamp bucket". With no bucket, the lane has been promoted and
--              has kept its ticket. A "!" after the stamp marks a pinned lane; see parking.pin
-- drawn        hash of "bucket tenant!priority" -> the tenant's highest ticket behind that bucket,
--              and of "bucket !priority" -> the bucket's round; see note_round
-- luacheck: read globals forget head key now put state

local places, classes, turns, ready = use('places'), use('classes'), use('turns'), use('ready')
local PARKED, WHERE, DRAWN = key.line('parked'), key.line('where'), key.line('drawn')
local PAGE = 50
-- Something may make room sooner than expected. So each bucket is looked at again after RECHECK. With many buckets that time
-- is stretched, so that at most PAGE of them are looked at in a second, and one of those that have no room for LONG_WAIT.
local RECHECK, LONG_WAIT = 5 * SECOND, 60 * SECOND
-- While workers differ in their configs, all the buckets are looked at again at most this often.
local CONFIG_RECHECK = 30 * SECOND

local parking = {}
local known_occupied -- nil until this run of the script has looked

local function any_lane_is_parked()
  if known_occupied == nil then known_occupied = call('EXISTS', PARKED) == 1 end
  return known_occupied
end

parking.any_lane_is_parked = any_lane_is_parked

-- has_no_lanes marks the buckets that this run has found with no lane behind them.
local has_no_lanes = {}

-- spot_of returns a lane's spot, the ID of the bucket that the lane is behind, and whether the lane is pinned.
-- The ID is '' for a lane that is ready on its own ticket. All are nil for a lane that is in its tenant's flow.
local function spot_of(lane)
  local ticket, stamp, pinned, bucket_id = match(call('HGET', WHERE, lane.name) or '', '^(%d+)([.%d]*)(!?) (.*)')
  return ticket and {ticket = ticket + 0, stamp = stamp}, bucket_id, pinned == '!'
end
parking.spot_of = spot_of

-- pin makes a parked lane keep its ticket when it is promoted, because other lanes wait for its claims.
-- The pin lasts until the lane next moves.
function parking.pin(lane, spot, bucket_id)
  call('HSET', WHERE, lane.name, format('%d%s! %s', spot.ticket, spot.stamp, bucket_id))
end

local function parked_member(lane, spot)
  return format('%016d%s %s', spot.ticket, spot.stamp, lane.name)
end

local function is_earlier(lane, spot, other_lane, other_spot)
  return parked_member(lane, spot) < parked_member(other_lane, other_spot)
end

local function put_behind(lane, spot, bucket_id, order)
  call('ZADD', key.line('held', bucket_id), order, parked_member(lane, spot))
  call('HSET', WHERE, lane.name, format('%d%s %s', spot.ticket, spot.stamp, bucket_id))
  known_occupied, has_no_lanes[bucket_id] = true, nil
  places.touch(lane)
end

local function ready_on_ticket(lane, spot)
  ready.add_on_ticket(lane, spot)
  call('HSET', WHERE, lane.name, format('%d%s ', spot.ticket, spot.stamp))
end

-- parse_parked turns a member of held:BUCKET into a spot, with its lane and its order.
local function parse_parked(member, order)
  if not member then return nil end
  local ticket, stamp, name = match(member, '(%d+)(%S*) (%S+)')
  return {lane = places.lane(name), ticket = tonumber(ticket), stamp = stamp, order = order + 0}
end

local function first_behind(bucket_id)
  return parse_parked(unpack(call('ZRANGE', key.line('held', bucket_id), 0, 0, 'WITHSCORES')))
end

function parking.first_lane_behind(bucket_id)
  local first = first_behind(bucket_id)
  return first and first.lane
end

-- count_behind counts the waiters in up to so many of the lanes behind a bucket, and one for each further lane.
-- It also returns how many lanes it has counted, and whether there are more.
function parking.count_behind(bucket_id, most)
  local held = key.line('held', bucket_id)
  local members, waiting = call('ZRANGE', held, 0, most - 1), 0
  for _, member in ipairs(members) do waiting = waiting + use('lanes').length(parse_parked(member, 0).lane) end
  local further = #members == most and call('ZCARD', held) - most or 0
  return waiting + further, #members, further > 0
end

local function first_with_order(bucket_id, order)
  return parse_parked(call('ZRANGEBYSCORE', key.line('held', bucket_id), order, order, 'LIMIT', 0, 1)[1], order)
end

local function tenant_field(bucket_id, lane) return bucket_id .. ' ' .. lane.turn end

local function round_field(bucket_id, lane) return bucket_id .. ' !' .. lane.priority end

-- ticket_in_round returns an entry's ticket, moved close to the ticket of the first lane of equal order behind a bucket.
-- Far below, the entry would be served again and again; far above, it would starve. So it may be at most
-- one of the first lane's steps below, and one of its own steps above. head is the first lane of any order, or nil.
local function ticket_in_round(entry, bucket_id, head)
  local ticket = entry.ticket
  local first = head and (head.order == entry.order and head or first_with_order(bucket_id, entry.order))
  if not first then
    -- The other lanes may all have been promoted, and still wait for their pullers. Those keep
    -- their tickets, so the entry is only kept from falling far behind them.
    local round = call('HGET', DRAWN, round_field(bucket_id, entry.lane))
    return round and min(ticket, round + turns.step(entry.place)) or ticket
  end
  local first_place = ticket < first.ticket and use('lanes').first(first.lane)
  if first_place then ticket = max(ticket, first.ticket - turns.step(first_place)) end
  return min(ticket, first.ticket + turns.step(entry.place))
end

-- draw_ticket returns the ticket with which an entry's lane waits behind a bucket.
-- An entry on its own ticket, which was promoted and has not been served since, keeps that ticket.
local function draw_ticket(entry, bucket_id, head)
  local ticket = entry.own_ticket and entry.ticket or ticket_in_round(entry, bucket_id, head)
  if not turns.has_other_lanes(entry.lane) then return ticket end
  -- Each of a tenant's lanes behind one bucket gets a later turn than the last.
  local field = tenant_field(bucket_id, entry.lane)
  local highest = call('HGET', DRAWN, field)
  if highest and not entry.own_ticket then ticket = max(ticket, highest + turns.step(entry.place)) end
  call('HSET', DRAWN, field, format('%d', max(ticket, (highest or 0) + 0)))
  return ticket
end

-- park moves a ready entry's lane behind a bucket. time is when the bucket should have room, or nil if
-- the caller does not know. The bucket then keeps the time at which it is due, unless that is brought forward here.
function parking.park(entry, bucket, time)
  local head = first_behind(bucket.id)
  local ticket = draw_ticket(entry, bucket.id, head)
  ready.remove(entry)
  put_behind(entry.lane, {ticket = ticket, stamp = entry.stamp}, bucket.id, entry.order)
  -- The first lane's worker may run out of handlers, and a lane of another class could then go sooner.
  -- So a bucket that two classes wait for, and that is due within RECHECK, is looked at with every pull.
  if head and head.lane.class ~= entry.lane.class then
    local due = time or (call('ZSCORE', PARKED, bucket.id) or 0) + 0
    if due < now + RECHECK then time = min(due, now + PULL_EVERY) end
  end
  if not time then return end
  local recheck = bucket.algorithm.recheck or RECHECK
  local per_second = time > now + LONG_WAIT and not bucket.algorithm.recheck and 1 or PAGE
  if time > now + recheck then time = min(time, now + recheck + call('ZCARD', PARKED) * SECOND / per_second) end
  call('ZADD', PARKED, format('%d', time), bucket.id)
end

-- take_from_behind removes a lane from behind a bucket, and reports whether other lanes are left there.
-- If so the bucket becomes due, so that the next of them is promoted.
local function take_from_behind(lane, spot, bucket_id)
  local held, field = key.line('held', bucket_id), tenant_field(bucket_id, lane)
  call('ZREM', held, parked_member(lane, spot))
  places.touch(lane)
  -- The lane with its tenant's highest ticket is the last of that tenant's lanes here.
  local highest = call('HGET', DRAWN, field)
  if highest and highest + 0 <= spot.ticket then call('HDEL', DRAWN, field) end
  local others_left = call('EXISTS', held) == 1
  if others_left then call('ZADD', PARKED, format('%d', now), bucket_id) else call('ZREM', PARKED, bucket_id) end
  return others_left
end

-- A bucket's round is the ticket that is being served behind it: that of the first lane promoted in one run of the
-- script. It is stored only while several lanes compete for the bucket. note_round updates it, and reports
-- whether the promoted lane has competed with others, be they still parked or promoted before it.
local rounds_noted = {}
local function note_round(bucket_id, promoted, others_left)
  local field = round_field(bucket_id, promoted.lane)
  if rounds_noted[field] then return true end
  if not others_left then
    local had_round = call('HDEL', DRAWN, field) == 1
    return had_round
  end
  rounds_noted[field] = true
  call('HSET', DRAWN, field, format('%d', promoted.ticket))
  return true
end

-- promote makes the lanes behind a bucket ready, in order, until it has promoted one that some puller can start.
-- One such lane is enough, and a busy model then does not cost a step for each of its tenants.
--
-- A promoted lane goes back into its tenant's flow, unless a later lane could then take what it has waited for. So it keeps
-- its own ticket if other lanes compete for the bucket, if it is pinned, or if it has waited for one member of a pool.
local spare_promotions = 2 * PAGE -- how many lanes that nobody can start this run may still step over
function parking.promote(bucket_id)
  for _ = 1, PAGE do
    local first = first_behind(bucket_id)
    if not first then return call('ZREM', PARKED, bucket_id) end
    local others_left = take_from_behind(first.lane, first, bucket_id)
    local contested = note_round(bucket_id, first, others_left)
    local can_start = classes.is_live(first.lane.class)
    local _, _, pinned = spot_of(first.lane)
    local waited_for_member = match(bucket_id, '^@pool:[^*]') -- "@pool:*" is the bucket for any member
    if (contested and can_start) or pinned or waited_for_member then
      ready_on_ticket(first.lane, first)
    else
      ready.add_lane(first.lane, true)
      call('HDEL', WHERE, first.lane.name)
    end
    if can_start or not others_left or spare_promotions == 0 then return end
    spare_promotions = spare_promotions - 1
  end
end

-- note_config has every bucket looked at again after a puller has come with another config. The state's "config" is the mark of
-- the last puller's, when the buckets were last looked at for a change, and 1 if there has been another change since.
function parking.note_config(mark)
  local known, looked_at, changed = match(state.config or '- 0 0', '(%S+) (%d+) (%d)')
  changed = (changed == '1' or mark ~= known) and any_lane_is_parked()
  if changed and now - looked_at > CONFIG_RECHECK and not state.recheck_line then
    put('recheck_line', '0')
    looked_at, changed = state.config and now or 0, false
  end
  local raw = format('%s %d %d', mark, looked_at, changed and 1 or 0)
  -- The state hash expires unless it is written now and then.
  if raw ~= state.config or head.expires < now + 60 * SECOND then put('config', raw) end
end

-- promote_due promotes from the buckets that should have room by now. After a limit has changed, any bucket may
-- have room. The state's "recheck_line" is then the cursor of a scan that makes them all due, a page in each run.
function parking.promote_due()
  if state.recheck_line then
    local page = call('ZSCAN', PARKED, state.recheck_line, 'COUNT', 4 * PAGE)
    for i = 1, #page[2], 2 do call('ZADD', PARKED, 0, page[2][i]) end
    if page[1] + 0 == 0 then forget('recheck_line') else put('recheck_line', page[1]) end
  end
  if not any_lane_is_parked() then return end
  for _, bucket_id in ipairs(call('ZRANGEBYSCORE', PARKED, '-inf', format('%d', now), 'LIMIT', 0, PAGE)) do
    parking.promote(bucket_id)
  end
end

-- next_time is when the first bucket with parked lanes should have room, or false if there is none.
function parking.next_time()
  if state.recheck_line then return now end
  return any_lane_is_parked() and call('ZRANGE', PARKED, 0, 0, 'WITHSCORES')[2]
end

-- goes_before reports whether a parked lane's turn comes before a ready entry's. A newcomer's entry has no lane.
local function goes_before(parked, entry)
  -- Siblings are lanes that differ only in their class, such as a tenant's tasks and its callers. They go by arrival.
  local is_sibling = entry.lane and parked.lane.turn == entry.lane.turn and parked.lane.keys == entry.lane.keys
  local sibling_place = is_sibling and classes.is_live(parked.lane.class) and use('lanes').first(parked.lane)
  if parked.order ~= entry.order then return parked.order < entry.order end
  if sibling_place then return sibling_place.arrival < entry.place.arrival end
  if parked.ticket ~= entry.ticket then return parked.ticket < entry.ticket end
  return not entry.own_ticket or is_earlier(parked.lane, parked, entry.lane, entry)
end

-- find_rival looks for a parked lane that goes before an entry, behind any of the entry's buckets.
-- If there is one, it returns that bucket, and whether to promote from it now rather than park the entry behind it:
-- because the bucket is due, or because no puller can start the rival, which must then not block the entry.
-- If there is none, the third result has the IDs of the entry's buckets that are due.
function parking.find_rival(entry, buckets, cost)
  local due = {}
  if not any_lane_is_parked() then return nil, false, due end
  for _, bucket in ipairs(buckets) do
    local may_have_lanes = bucket.parks and (cost[bucket.limit.unit] or 0) > 0 and not has_no_lanes[bucket.id]
    local time = may_have_lanes and call('ZSCORE', PARKED, bucket.id)
    if may_have_lanes and not time then has_no_lanes[bucket.id] = true end
    local first = time and first_behind(bucket.id)
    if first then
      local is_due = time + 0 <= now
      local may_pass = bucket.limit.unit == MONEY and use('budgets').may_pass(bucket, cost, first.lane)
      if not may_pass and goes_before(first, entry) then return bucket, is_due or not classes.is_live(first.lane.class) end
      if is_due then due[#due + 1] = bucket.id end
    end
  end
  return nil, false, due
end

-- move_to_spot gives another spot to a lane that is parked, or ready on its own ticket.
local function move_to_spot(lane, old_spot, bucket_id, new_spot)
  if bucket_id == '' then
    ready.remove_on_ticket(lane, old_spot)
    ready_on_ticket(lane, new_spot)
  else
    call('ZREM', key.line('held', bucket_id), parked_member(lane, old_spot))
    put_behind(lane, new_spot, bucket_id, classes.order(lane))
  end
end

-- charge_sibling is called when an entry has been served. Since siblings go by arrival, the entry may have used a sibling's
-- earlier turn. That sibling then gets the entry's later spot. Otherwise its one early turn would serve their
-- tenant again and again. charge_sibling reports whether there was such a sibling.
function parking.charge_sibling(entry)
  local lane = entry.lane
  local may_have_sibling = #classes.all > 1 and turns.has_other_lanes(lane)
  if not may_have_sibling or not (entry.own_ticket or any_lane_is_parked()) then return false end
  for _, class in ipairs(classes.all) do
    if class.name ~= lane.class and class.live_until > now then
      local sibling = places.lane(class.name .. lane.keys .. '!' .. lane.priority)
      local spot, bucket_id = spot_of(sibling)
      -- One lane is named for both spots, so that the lanes' names break no tie.
      if spot and is_earlier(lane, spot, lane, entry) then
        move_to_spot(sibling, spot, bucket_id, entry)
        return true
      end
    end
  end
  return false
end

-- look_again makes the bucket that a lane is parked behind due now, if the lane is parked.
function parking.look_again(lane)
  local _, bucket_id = spot_of(lane)
  if not bucket_id or bucket_id == '' then return end
  call('ZADD', PARKED, 0, bucket_id)
  has_no_lanes[bucket_id] = nil
end

-- remove_lane takes an empty lane out of the line, whether it is ready or parked.
function parking.remove_lane(lane)
  local spot, bucket_id = spot_of(lane)
  if not spot then return ready.remove_lane(lane) end
  if bucket_id == '' then return ready.remove_on_ticket(lane, spot) end
  take_from_behind(lane, spot, bucket_id)
  call('HDEL', WHERE, lane.name)
end

-- repair puts a lane back where the key "where" says that it is. It changes nothing unless Redis has lost keys.
function parking.repair(lane)
  local spot, bucket_id = spot_of(lane)
  if not spot then return ready.repair(lane) end
  if bucket_id == '' then return ready.add_on_ticket(lane, spot) end
  call('ZADD', PARKED, 'NX', 0, bucket_id)
  has_no_lanes[bucket_id] = nil
  if not call('ZSCORE', key.line('held', bucket_id), parked_member(lane, spot)) then
    put_behind(lane, spot, bucket_id, classes.order(lane))
  end
end

return parking
