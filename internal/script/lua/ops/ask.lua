-- A waiter asks whether it may go. It is a task that has come to a worker from asynq, or a caller.
-- It is admitted if it passes no waiter that could be started. Otherwise it takes a place in line, or keeps its place.
-- luacheck: read globals buckets_for charge decide final_verdict keeps_records key now parse_cost paused probe
-- luacheck: read globals tightest_bucket with_member

local places, permit = use('places'), use('permit')
-- NEWCOMER is an entry whose turn comes after every other.
local NEWCOMER = {order = math.huge, ticket = 0, place = {}}

-- passes_nobody reports whether a newcomer of a class could go now without taking what a waiter in line needs.
local function passes_nobody(class_name, list, cost)
  if places.size == 0 then return true end
  for _, class in ipairs(use('classes').all) do
    local could_start = class.live_until > now or class.name == class_name
    if could_start and call('EXISTS', key.line('ready', class.name)) == 1 then return false end
  end
  if list.options and use('pool').leave_to_earlier(NEWCOMER, list) then return false end
  return not use('parking').find_rival(NEWCOMER, list, cost) and not use('claims').against(NEWCOMER, list, cost)
end

-- soonest returns a time before which a caller cannot go unless others give up, and the bucket that binds.
local function soonest(place, list, cost)
  local at, binding = now, nil
  local before_in_lane = place.arrival == 0 and use('lanes').length(place.lane) or 0
  for _, bucket in ipairs(list) do
    local amount = cost[bucket.limit.unit] or 0
    -- A slot may come free, and a pause may end, at any moment. Only a count of requests is sure for those ahead.
    local may_end_any_time = bucket.algorithm.release or bucket.paused
    local ahead = bucket.limit.unit == 'requests' and before_in_lane * amount or 0
    local time = may_end_any_time and now or bucket.algorithm.earliest(bucket, amount, ahead)
    if time > at then at, binding = min(time, now + NEVER), bucket end
  end
  return at, binding
end

-- refusal_of returns the probe for a caller that should not take a place, or nil if it should.
local function refusal_of(request, place, list, cost)
  local overflowing = request.max_wait > 0 and place.arrival == 0 and use('waiters').overflowing(place, cost)
  local estimate = request.from_gateway and place.arrival == 0 and use('forecast') or soonest
  local at, binding = estimate(place, list, cost, request.max_wait)
  if overflowing then return probe(OVERFLOW, at, overflowing) end
  if at - now > request.max_wait then return probe(DENIED, at, binding, paused and BINDS_PAUSE) end
  if request.max_wait == 0 then return probe(DENIED, use('pace').wait_for(list, cost, 0, 0)) end
end

-- with_wait_state adds to a probe what the waiter carries to its next turn, and how long it will have waited at a time.
local function with_wait_state(reply, place, at)
  reply.arrival, reply.deferrals, reply.history = place.arrival > 0 and place.arrival or now, place.deferrals, place.history
  reply.waited = max(at - reply.arrival, 0)
  return reply
end

-- give_place stores a waiter's place, instead of its old place if it has one.
local function give_place(request, place, old, list, cost)
  local classes, waiters = use('classes'), use('waiters')
  local before_in_line, before_in_lane = places.size, 0
  place.lane = places.lane(classes.choose(place.lane.class) .. request.keys .. '!' .. request.priority)
  if old and keeps_records and use('budgets').is_moved_from(old.lane, place.lane) then place.lane = old.lane end
  place.deferrals = place.deferrals + 1
  if request.has_turn and place.arrival == 0 then
    -- The waiter has had its turn but does not know its arrival, so it goes to the front of its lane.
    local first = use('lanes').first(place.lane)
    place.arrival = first and first.arrival - 1 or 0
  end
  local aside_until = request.defer_for > 0 and now + request.defer_for
  if old and old.aside and not aside_until then aside_until = (call('ZSCORE', places.DUE, place.name) or now) + 0 end
  local class = classes.get(place.lane.class)
  local first_of_class = class.waiters == 0

  local keeps_place = old and not aside_until and old.lane == place.lane and old.arrival == place.arrival
  if keeps_place then
    places.remove(old)
    waiters.keep(place)
    before_in_lane = use('lanes').rank(place)
    before_in_line = use('lanes').before(before_in_lane)
  else
    if old then waiters.remove(old) end
    if aside_until then places.add(place, aside_until) else before_in_lane = waiters.add(place) end
    if request.has_turn then before_in_line = before_in_lane end
  end
  if request.has_room and class.live_until <= now then classes.offer(class, request.puller, 1, request.rank) end

  -- A gateway's request has no use for an estimate of its wait.
  local reply = aside_until and probe(DENIED, aside_until, nil, BINDS_COOLDOWN) or request.from_gateway and probe(DENIED, now) or
    probe(DENIED, use('pace').fallback(list, cost, before_in_line, before_in_lane))
  reply.placed, reply.first_of_class = true, first_of_class
  return with_wait_state(reply, place, now)
end

-- try_to_admit books the waiter's call if it can go within its max_sleep and before its deadline. Otherwise it returns nil.
local function try_to_admit(request, place, old, list, cost)
  local at, binding, can_book = decide(list, cost)
  local in_time = at - now <= request.max_sleep and (place.deadline == 0 or at < place.deadline)
  if not can_book or not in_time then return nil end
  if old then use('waiters').remove(old) end
  list = with_member(list, at)
  charge(list, cost, at, request.id)
  local grant = permit.extend(probe(ADMITTED, at, binding or tightest_bucket(list, cost)), list, at)
  return with_wait_state(permit.record(grant, request.id, request.keys, request.cost), place, at)
end

return function(request)
  local cost = parse_cost(request.cost)
  permit.forget_first_run(request)
  local list = buckets_for(request.keys, cost, request.reports)
  local place, old = places.of(request, request.class), places.read(request.name)
  if old and (request.arrival == 0 or not request.has_turn) then
    place.arrival, place.deferrals, place.history = old.arrival, old.deferrals, old.history
  end

  local verdict, time, cause = final_verdict(list, cost)
  if verdict then
    if old then use('waiters').remove(old) end
    return with_wait_state(probe(verdict, time, cause), place, now)
  end
  if list.options and request.is_caller then use('pool').spare_caller(list) end
  if list.options then use('pool').limit_handlers(list, use('pool').parse_handlers(request.handlers)) end
  if request.is_caller and places.size > 0 then use('tidy').abandoned() end
  local may_go = request.has_room and not paused and (request.has_turn or not old and passes_nobody(request.class, list, cost))
  local admitted = may_go and try_to_admit(request, place, old, list, cost)
  if admitted then return admitted end
  local refusal = request.is_caller and not old and refusal_of(request, place, list, cost)
  if refusal then return with_wait_state(refusal, place, now) end
  return give_place(request, place, old, list, cost)
end
