-- A task that has come to a worker, or a caller, asks whether it may go. It is
-- admitted if that passes nobody who could start, or else takes or keeps a place.
-- luacheck: read globals buckets_for charge decide final_verdict key now parse_cost paused
-- luacheck: read globals probe tightest_bucket with_member

local places, permit = use('places'), use('permit')
local NEWCOMER = {order = math.huge, ticket = 0, place = {}}

-- open_to reports whether a newcomer has no rival in line.
local function open_to(class, list, cost)
  if places.size == 0 then return true end
  for _, c in ipairs(use('classes').all) do
    if (c.live_until > now or c.name == class) and call('EXISTS', key.line('ready', c.name)) == 1 then return false end
  end
  if list.options and use('pool').leave_to_earlier(NEWCOMER, list) then return false end
  return not use('parking').rivals(NEWCOMER, list, cost) and not use('claims').against(NEWCOMER, list, cost)
end

-- soonest is a time before which a caller cannot go, unless others give up.
local function soonest(place, list, cost)
  local at, binding, before = now, nil, place.arrival == 0 and use('lanes').length(place.lane) or 0
  for _, bucket in ipairs(list) do
    local n = cost[bucket.limit.unit] or 0
    local open_ended = bucket.algorithm.release or bucket.paused
    local t = open_ended and now or bucket.algorithm.earliest(bucket, n, bucket.limit.unit == 'requests' and before * n or 0)
    if t > at then at, binding = min(t, now + NEVER), bucket end
  end
  return at, binding
end

-- turn_away returns the answer to a caller that is not to wait.
local function turn_away(request, place, list, cost)
  local overflowing = request.max_wait > 0 and place.arrival == 0 and use('waiters').overflowing(place, cost)
  local at, binding = soonest(place, list, cost)
  if overflowing then return probe(OVERFLOW, at, overflowing) end
  if request.from_gateway and place.arrival == 0 then at, binding = use('forecast')(place, list, cost) end
  if at - now > request.max_wait then return probe(DENIED, at, binding, paused and BINDS_PAUSE) end
  if request.max_wait == 0 then return probe(DENIED, use(RATE_LIMITED).wait_for(list, cost, 0, 0)) end
end

local function answer(reply, place, at)
  reply.arrival, reply.deferrals, reply.history = place.arrival > 0 and place.arrival or now, place.deferrals, place.history
  reply.waited = max(at - reply.arrival, 0)
  return reply
end

-- wait gives a waiter its place, or keeps the one that it has.
local function wait(request, place, old, list, cost)
  local classes, waiters = use('classes'), use('waiters')
  local before, in_lane = places.size, 0
  local aside_until = request.defer_for > 0 and now + request.defer_for
  place.lane = places.lane(classes.choose(place.lane.class) .. request.keys .. '!' .. request.priority)
  place.deferrals = place.deferrals + 1
  if request.has_turn and place.arrival == 0 then
    local first = use('lanes').first(place.lane)
    place.arrival = first and first.arrival - 1 or 0
  end
  if old and old.aside then aside_until = aside_until or (call('ZSCORE', places.DUE, place.name) or now) + 0 end
  local class = classes.get(place.lane.class)
  local first_of_class = class.waiters == 0

  if old and not aside_until and old.lane == place.lane and old.arrival == place.arrival then
    places.remove(old)
    waiters.keep(place)
    in_lane = use('lanes').rank(place)
    before = use('lanes').before(in_lane)
  else
    if old then waiters.remove(old) end
    if aside_until then places.add(place, aside_until) else in_lane = waiters.add(place) end
    if request.has_turn then before = in_lane end
  end
  if request.has_room and class.live_until <= now then classes.offer(class, request.puller, 1, request.rank) end

  local reply = aside_until and probe(DENIED, aside_until, nil, BINDS_COOLDOWN) or
    probe(DENIED, use(RATE_LIMITED).fallback(list, cost, before, in_lane))
  reply.placed, reply.first_of_class = true, first_of_class
  return answer(reply, place, now)
end

return function(request)
  local cost = parse_cost(request.cost)
  permit.release(request.keys, request.id) -- a resent script must not wait for its own lease
  local list = buckets_for(request.keys, cost, request.reports)
  local place, old = places.of(request, request.class), places.read(request.name)
  if old and (request.arrival == 0 or not request.has_turn) then
    place.arrival, place.deferrals, place.history = old.arrival, old.deferrals, old.history
  end

  local verdict, time, cause = final_verdict(list, cost)
  if verdict then
    if old then use('waiters').remove(old) end
    return answer(probe(verdict, time, cause), place, now)
  end
  if request.is_caller and places.size > 0 then use('tidy').abandoned() end
  if request.has_room and not paused and (request.has_turn or not old and open_to(request.class, list, cost)) then
    local at, binding, firm = decide(list, cost)
    if firm and at - now <= request.max_sleep and (place.deadline == 0 or at < place.deadline) then
      if old then use('waiters').remove(old) end
      list = with_member(list, at)
      charge(list, cost, at, request.id)
      return answer(permit.extend(probe(ADMITTED, at, binding or tightest_bucket(list, cost)), list, at), place, at)
    end
  end
  local refusal = request.is_caller and not old and turn_away(request, place, list, cost)
  return refusal and answer(refusal, place, now) or wait(request, place, old, list, cost)
end
