-- The order of the line. Tasks with the same keys and priority share a lane,
-- named "keys!priority", in order of arrival. Each lane holds a ticket drawn
-- from its tenant's count, and the lowest ticket of the highest priority is next.
--
-- lane:<lane>    list of "since task"
-- ready          sorted set of "ticket lane" by negated priority
-- held:<bucket>  the same, for lanes that wait on one tenant's or model's bucket
-- parked         sorted set of those buckets, by when they should have room
-- lanes          hash of lane -> "ticket bucket", which says where it is
-- turns          hash of "tenant!priority" -> its last ticket; '' -> the one served
-- oldest         sorted set of lanes by the arrival of their first task
-- luacheck: read globals decide now paused prefix put state value_of

local places = use('places')
local READY, PARKED, WHERE = prefix .. 'ready', prefix .. 'parked', prefix .. 'lanes'
local TURNS, OLDEST = prefix .. 'turns', prefix .. 'oldest'
local ROUND = 10000 -- the tickets in one turn of a tenant of weight 1

local lanes = {READY = READY, PARKED = PARKED, WHERE = WHERE, OLDEST = OLDEST}
local serving

function lanes.key(lane)
  return prefix .. 'lane:' .. lane
end

local function turn_of(lane)
  local keys, priority = match(lane, '^([^!]*)!(.*)')
  return value_of(keys, 'tenant') .. '!' .. priority, 0 - tonumber(priority)
end

local function file(lane, ticket, bucket_id)
  local _, score = turn_of(lane)
  call('ZADD', bucket_id and prefix .. 'held:' .. bucket_id or READY, score, ticket .. ' ' .. lane)
  call('HSET', WHERE, lane, ticket .. ' ' .. (bucket_id or ''))
end

local function schedule(lane, weight)
  local turn = turn_of(lane)
  serving = serving or tonumber(call('HGET', TURNS, '') or 0)
  local ticket = format('%016d', max(tonumber(call('HGET', TURNS, turn) or 0), serving) + floor(ROUND / weight))
  call('HSET', TURNS, turn, ticket)
  file(lane, ticket)
end

local function entry_of(p)
  return format('%d %s', p.since, p.task)
end

local function since_of(entry)
  return tonumber(match(entry, '^%d+'))
end

function lanes.append(p)
  local length = call('RPUSH', lanes.key(p.lane), entry_of(p))
  if length == 1 then
    call('ZADD', OLDEST, format('%d', p.since), p.lane)
    if call('HEXISTS', WHERE, p.lane) == 0 then schedule(p.lane, p.weight) end
  end
  return length
end

-- filed reports whether a lane is where the line believes, which it is unless
-- keys were deleted or evicted.
local function filed(lane)
  local ticket, bucket_id = match(call('HGET', WHERE, lane) or '', '^(%d+) (.*)')
  if not ticket then return false end
  if bucket_id == '' then return call('ZSCORE', READY, ticket .. ' ' .. lane) end
  call('ZADD', PARKED, 'NX', 0, bucket_id)
  return call('ZSCORE', prefix .. 'held:' .. bucket_id, ticket .. ' ' .. lane)
end

-- rank counts the entries of a task's lane that came before it. The search
-- gallops from the front, where a task that is put back belongs.
function lanes.rank(p)
  local list, low, high = lanes.key(p.lane), 0, 0
  local function earlier(index)
    local entry = call('LINDEX', list, index)
    return entry and since_of(entry) < p.since
  end
  while earlier(high) do low, high = high + 1, 2 * high + 1 end
  while low < high do
    local middle = floor((low + high) / 2)
    if earlier(middle) then low = middle + 1 else high = middle end
  end
  return low
end

-- restore puts a task back in its order, unless it is there.
function lanes.restore(p)
  local list, entry, rank = lanes.key(p.lane), entry_of(p), lanes.rank(p)
  local later = call('LINDEX', list, rank)
  if not later then
    call('RPUSH', list, entry)
  elseif later ~= entry then
    call('LINSERT', list, 'BEFORE', later, entry)
  end
  if rank == 0 then call('ZADD', OLDEST, format('%d', p.since), p.lane) end
  if not filed(p.lane) then schedule(p.lane, p.weight) end
end

-- mend makes sure that a task which came back by its delay is still in line.
-- Once a lane is found to have been lost, any task from before then may be missing.
function lanes.mend(p)
  local first = call('LINDEX', lanes.key(p.lane), 0)
  if not first or since_of(first) > p.since then put('lost', format('%d', max(now, tonumber(state.arrival or 0)))) end
  if p.since <= tonumber(state.lost or 0) then return lanes.restore(p) end
  if not filed(p.lane) then schedule(p.lane, p.weight) end
end

-- first returns the place at the front of a lane, dropping entries whose tasks
-- have left. It returns nil for an empty lane, and false if it gave up for now.
function lanes.first(lane)
  local list = lanes.key(lane)
  lanes.skips = lanes.skips or 300
  while lanes.skips > 0 do
    local entry = call('LINDEX', list, 0)
    if not entry then return nil end
    local since, task = match(entry, '(%d+) (%S+)')
    local p = places.read(task)
    if p and not p.called and p.lane == lane and p.since == tonumber(since) then return p end
    call('LPOP', list)
    lanes.skips = lanes.skips - 1
  end
  return false
end

-- note_front records how long the first task of a lane has waited.
function lanes.note_front(lane, p)
  if p then
    call('ZADD', OLDEST, format('%d', p.since), lane)
  elseif p == nil then
    call('ZREM', OLDEST, lane)
  end
end

-- end_turn sends a ready lane to the back, or drops it if it has no next task.
function lanes.end_turn(member, next_place)
  local ticket, lane = match(member, '(%d+) (%S+)')
  call('ZREM', READY, member)
  serving = serving or tonumber(call('HGET', TURNS, '') or 0)
  if tonumber(ticket) > serving then
    serving = tonumber(ticket)
    call('HSET', TURNS, '', ticket)
  end
  lanes.note_front(lane, next_place)
  if next_place ~= nil then return schedule(lane, next_place and next_place.weight or 1) end
  call('HDEL', WHERE, lane)
  call('HDEL', TURNS, (turn_of(lane)))
end

-- park moves a ready lane behind a bucket; a time says when that has room.
function lanes.park(member, b, time)
  local ticket, lane = match(member, '(%d+) (%S+)')
  call('ZREM', READY, member)
  file(lane, ticket, b.id)
  if not time then return end
  -- A new config may make room sooner, so each is looked at again: in 5 s, or as
  -- soon as 50 looks a second get round to it.
  if time > now + 5 * SECOND then time = min(time, now + 5 * SECOND + call('ZCARD', PARKED) * SECOND / 50) end
  call('ZADD', PARKED, format('%d', time), b.id)
end

-- unpark has the bucket that a lane waits behind, if any, looked at again now.
function lanes.unpark(lane)
  local bucket_id = match(call('HGET', WHERE, lane) or '', ' (.+)')
  if bucket_id then call('ZADD', PARKED, 0, bucket_id) end
end

-- promote readies the first lane behind a bucket. One at a time is enough,
-- and keeps a busy model from costing a step for each of its tenants.
function lanes.promote(bucket_id)
  local list = prefix .. 'held:' .. bucket_id
  local members = call('ZRANGE', list, 0, 1)
  if members[1] then
    local ticket, lane = match(members[1], '(%d+) (%S+)')
    call('ZREM', list, members[1])
    file(lane, ticket)
  end
  if members[2] then call('ZADD', PARKED, format('%d', now), bucket_id) else call('ZREM', PARKED, bucket_id) end
end

-- wait_for estimates when a task runs that has `before` others ahead of it,
-- `in_lane` of them in its own lane.
function lanes.wait_for(list, cost, before, in_lane)
  local ahead = {}
  for _, b in ipairs(list) do
    ahead[b] = min((b.keyed and in_lane or before) * (cost[b.limit.unit] or 0), 1e15)
  end
  local at, binding = decide(list, cost, ahead)
  if paused then return at + 60 * SECOND, binding, '@paused' end
  return at, binding, not binding and '@line' or nil
end

return lanes
