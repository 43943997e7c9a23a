-- Picks the tasks whose turn has come. Nothing is charged: they ask when they arrive.
-- luacheck: read globals buckets_for label now own_limits parse_cost paused prefix put slack too_large worker
-- luacheck: globals state

local places, lanes
local HORIZON = 150000  -- how long before its time a task is called
local LOW = 60000       -- how near the first one's time must be, so that tasks are called in groups
local LONGEST = 250000  -- between looks, so that a change is seen within a second
local MOST_CALLED, STEPS, BATCH = 256, 100, 50

-- overdue finds missed calls and deadlines.
local function overdue(wake, expired)
  local tasks = call('ZRANGEBYSCORE', places.DUE, '-inf', format('%d', now), 'LIMIT', 0, BATCH)
  for _, task in ipairs(tasks) do
    local p = places.read(task)
    if not p then
      call('ZREM', places.DUE, task)
    elseif p.deadline > 0 and p.deadline <= now then
      expired[#expired + 1] = {name = task}
      call('ZADD', places.DUE, format('%d', now + SECOND), task)
    else
      wake[#wake + 1] = {name = task}
      places.look_at(p, p.called and now + 5 * SECOND or nil)
    end
  end
  return #tasks == BATCH
end

-- unpark readies a lane for each bucket that should have room. After a limit
-- has changed that may be any of them, so they are gone through a page at a time.
local function unpark()
  local cursor = state.recheck
  if cursor then
    local page = call('ZSCAN', lanes.PARKED, cursor, 'COUNT', 200)
    for i = 1, #page[2], 2 do call('ZADD', lanes.PARKED, 0, page[2][i]) end
    if tonumber(page[1]) == 0 then
      state.recheck = nil
      call('HDEL', KEYS[1], 'recheck')
    else
      put('recheck', page[1])
    end
  end
  local by = places.size > 0 and format('%d', now) or '+inf'
  for _, id in ipairs(call('ZRANGEBYSCORE', lanes.PARKED, '-inf', by, 'LIMIT', 0, BATCH)) do lanes.promote(id) end
end

-- closed finds a bucket behind which lanes of no lower priority already wait;
-- to pass them would starve a costly task. It also lists those that are open again.
local function closed(list, score)
  local reopened = {}
  for _, b in ipairs(list) do
    local time = b.keyed and call('ZSCORE', lanes.PARKED, b.id)
    if time and tonumber(time) <= now then
      reopened[#reopened + 1] = b.id
    elseif time then
      local first = call('ZRANGE', prefix .. 'held:' .. b.id, 0, 0, 'WITHSCORES')
      if first[2] and tonumber(first[2]) <= score then return b end
    end
  end
  return nil, reopened
end

-- obstacle returns what keeps a task from being called now, and until when.
-- A bucket of the task's own key comes first, since it holds up nobody else.
-- A third result of true says that the wait is for a shared limit's steady pace.
local function obstacle(list, cost, ahead, horizon)
  local shared_at, shared, own_at, own, shared_guess, own_guess = now, nil, now, nil, false, false
  for _, b in ipairs(list) do
    local t, guess = b.algorithm.earliest(b, cost[b.limit.unit] or 0, ahead[b] or 0)
    if b.keyed and t > own_at then own_at, own = t, b end
    if not b.keyed and t > shared_at then shared_at, shared = t, b end
    if guess and b.keyed then own_guess = true elseif guess then shared_guess = true end
  end
  local lead = min(slack, HORIZON)
  if own_guess then return own, min(max(own_at, own.algorithm.release and now + SECOND or 0), now + NEVER) end
  if own_at - min(shared_at, now + HORIZON) > lead or own_at - now > HORIZON + lead / 2 then
    return own, min(own_at - floor(lead / 2), now + NEVER)
  end
  -- Whoever frees a slot looks at once, so there is no call to look sooner.
  if shared_guess then return shared, shared.algorithm.release and now + LONGEST or max(shared_at, now + HORIZON / 10) end
  if shared_at - now > horizon then return shared, shared_at - LOW, true end
end

-- serve calls tasks in the line's order, and returns when to look again.
local function serve(room, ahead, wake)
  local member, alone, score, lane, p
  local function leave_lane()
    if alone then lanes.note_front(lane, p) end
  end
  for _ = 1, STEPS do
    if not member then
      local front = call('ZRANGE', lanes.READY, 0, 1, 'WITHSCORES')
      if not front[1] then return now + LONGEST end
      member, score, alone = front[1], tonumber(front[2]), not front[3]
      lane = match(member, ' (%S+)')
      p = lanes.first(lane)
    end
    if p == false then return now end
    if p == nil then
      lanes.end_turn(member, nil)
      member = nil
    else
      local cost = parse_cost(p.cost)
      local list = buckets_for(match(lane, '^[^!]*'), cost, true)
      local b, reopened, time, steady = nil, {}, nil, nil
      -- A task that can never fit is called at once, to be told so.
      local hopeless = too_large(list, cost)
      if not hopeless then
        b, reopened = closed(list, score)
        if not b then b, time, steady = obstacle(list, cost, ahead, wake[1] and room > 0 and HORIZON or LOW) end
      end
      if b and state.binding ~= label(b) then put('binding', label(b)) end
      if paused or room == 0 or b and not b.keyed then
        leave_lane()
        if paused or b then return time or now + LONGEST, false, steady end
        return now + LONGEST, true
      elseif b then
        leave_lane()
        lanes.park(member, b, time)
        member = nil
      else
        call('LPOP', lanes.key(lane))
        call('HSET', places.CALLED, p.task, format('%d %s %s %s', now, worker, hopeless and '-' or p.cost, lane))
        if not hopeless then places.expect(ahead, list, cost, true) end
        wake[#wake + 1], room = {name = p.task}, room - 1
        p = lanes.first(lane)
        -- A lane with no rival need not draw a ticket after every task.
        if not alone or not p or #reopened > 0 then
          lanes.end_turn(member, p)
          member = nil
        end
        for _, id in ipairs(reopened) do lanes.promote(id) end
      end
    end
  end
  if member then leave_lane() end
  return now
end

return function(request)
  -- While one worker keeps up with a steady pace, the others leave the line to it.
  local keeper, until_time = match(state.keeper or '', '(%S+) (%d+)')
  if keeper and keeper ~= worker and now < tonumber(until_time) then return {next = LONGEST} end
  places, lanes = use('places'), use('lanes')
  if places.size == 0 and call('EXISTS', lanes.READY, lanes.PARKED) == 0 then
    places.sweep = true
    call('UNLINK', lanes.WHERE, lanes.OLDEST, prefix .. 'turns')
    return {empty = true}
  end
  local wake, expired = {}, {}
  local ahead, on_their_way = places.expected()
  local more = overdue(wake, expired)
  unpark()
  local next_look, cramped, steady = serve(max(min(request.room, MOST_CALLED - on_their_way), 0), ahead, wake)
  if steady and wake[1] and not own_limits then
    put('keeper', format('%s %d', worker, min(next_look, now + HORIZON) + LOW / 2))
  elseif keeper and not steady then
    put('keeper', '')
  end
  if more or state.recheck then next_look = now end
  if not paused and not cramped then
    local first = call('ZRANGE', lanes.PARKED, 0, 0, 'WITHSCORES')
    if first[2] then next_look = min(next_look, places.size > 0 and tonumber(first[2]) or now) end
  end
  return {next = min(max(next_look - now, 0), LONGEST), cramped = cramped, wake = wake, expired = expired}
end
