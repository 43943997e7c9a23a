-- A task that has come to a worker, or a caller, asks whether it may go. It is
-- admitted if that passes nobody who could start, or else takes or keeps a place.
-- luacheck: read globals ADMITTED buckets_for charge decide DENIED hopeless key now OVERFLOW parse_cost paused
-- luacheck: read globals probe tightest with_member

local places, permit = use('places'), use('permit')
local NEWCOMER = {order = math.huge, ticket = 0, place = {}}

-- open_to reports whether a newcomer has no rival in line.
local function open_to(class, list, cost)
  if places.size == 0 then return true end
  for _, c in ipairs(use('classes').all) do
    if (c.live > now or c.name == class) and call('EXISTS', key.line('ready', c.name)) == 1 then return false end
  end
  if list.options and use('pool').leave_to_earlier(NEWCOMER, list) then return false end
  return not use('parking').rivals(NEWCOMER, list, cost) and not use('claims').against(NEWCOMER, list, cost)
end

-- soonest is a time before which a caller cannot go, unless others give up.
local function soonest(p, list, cost)
  local at, binding, before = now, nil, p.since == 0 and use('lanes').length(p.lane) or 0
  for _, b in ipairs(list) do
    local n = cost[b.limit.unit] or 0
    local open_ended = b.algorithm.release or b.paused
    local t = open_ended and now or b.algorithm.earliest(b, n, b.limit.unit == 'requests' and before * n or 0)
    if t > at then at, binding = min(t, now + NEVER), b end
  end
  return at, binding
end

-- turn_away returns the answer to a caller that is not to wait.
local function turn_away(request, p, list, cost)
  local overflowing = request.bound > 0 and p.since == 0 and use('waiters').overflowing(p, cost)
  local at, binding = soonest(p, list, cost)
  if overflowing then return probe(OVERFLOW, at, overflowing) end
  if request.remote and p.since == 0 then at, binding = use('forecast')(p, list, cost) end
  if at - now > request.bound then return probe(DENIED, at, binding, paused and '@paused') end
  if request.bound == 0 then return probe(DENIED, use('pace').wait_for(list, cost, 0, 0)) end
end

local function answer(reply, p, at)
  reply.since, reply.deferrals, reply.history = p.since > 0 and p.since or now, p.deferrals, p.history
  reply.waited = max(at - reply.since, 0)
  return reply
end

-- wait gives a waiter its place, or keeps the one that it has.
local function wait(request, p, old, list, cost)
  local classes, waiters = use('classes'), use('waiters')
  local before, in_lane = places.size, 0
  local aside_until = request.sit_out > 0 and now + request.sit_out
  p.lane = places.lane(classes.choose(p.lane.class) .. request.keys .. '!' .. request.priority)
  p.deferrals = p.deferrals + 1
  if request.has_turn and p.since == 0 then
    local first = use('lanes').first(p.lane)
    p.since = first and first.since - 1 or 0
  end
  if old and old.aside then aside_until = aside_until or (call('ZSCORE', places.DUE, p.name) or now) + 0 end
  local class = classes.get(p.lane.class)
  local began = class.waiters == 0

  if old and not aside_until and old.lane == p.lane and old.since == p.since then
    places.remove(old)
    waiters.keep(p)
    in_lane = use('lanes').rank(p)
    before = use('lanes').before(in_lane)
  else
    if old then waiters.remove(old) end
    if aside_until then places.add(p, aside_until) else in_lane = waiters.add(p) end
    if request.has_turn then before = in_lane end
  end
  if request.room and class.live <= now then classes.offer(class, request.puller, 1, request.rank) end

  local reply = aside_until and probe(DENIED, aside_until, nil, '@cooldown') or
    probe(DENIED, use('pace').fallback(list, cost, before, in_lane))
  reply.placed, reply.began = true, began
  return answer(reply, p, now)
end

return function(request)
  local cost = parse_cost(request.cost)
  permit.release(request.keys, request.id) -- a resent script must not wait for its own lease
  local list = buckets_for(request.keys, cost, request.paced)
  local p, old = places.of(request, request.class), places.read(request.name)
  if old and (request.since == 0 or not request.has_turn) then
    p.since, p.deferrals, p.history = old.since, old.deferrals, old.history
  end

  local verdict, time, cause = hopeless(list, cost)
  if verdict then
    if old then use('waiters').remove(old) end
    return answer(probe(verdict, time, cause), p, now)
  end
  if request.caller and places.size > 0 then use('tidy').abandoned() end
  if request.room and not paused and (request.has_turn or not old and open_to(request.class, list, cost)) then
    local at, binding, firm = decide(list, cost)
    if firm and at - now <= request.max_wait and (p.deadline == 0 or at < p.deadline) then
      if old then use('waiters').remove(old) end
      list = with_member(list, at)
      charge(list, cost, at, request.id)
      return answer(permit.extend(probe(ADMITTED, at, binding or tightest(list, cost)), list, at), p, at)
    end
  end
  local refusal = request.caller and not old and turn_away(request, p, list, cost)
  return refusal and answer(refusal, p, now) or wait(request, p, old, list, cost)
end
