-- Admits the waiters whose turn has come, of those that the puller can start.
-- luacheck: read globals ADMITTED buckets_for charge decide forget hopeless key label limits now own_limits parse_cost
-- luacheck: read globals paused pool probe put state tightest with_member

local places, classes, tidy = use('places'), use('classes'), use('tidy')
local STEPS = 200

-- own_sources lists the classes that the puller serves.
local function own_sources(request)
  local ranks, types, list = {}, {}, {}
  for _, queue in ipairs(request.queues) do ranks[queue.name] = queue.rank end
  for _, kind in ipairs(request.types) do types[kind.name] = true end
  for _, c in ipairs(classes.all) do
    local queue, kind = match(c.name, '^([^/]*)/(.*)')
    if ranks[queue] and (kind == '' or types[kind] or not request.types[1]) then
      list[#list + 1] = {class = c, own = true, rank = ranks[queue], of_callers = classes.of_callers(c.name)}
    end
  end
  return list
end

-- kept reports whether other pullers keep up with all of these classes.
local function kept(list, puller)
  for _, s in ipairs(list) do
    if s.class.kept <= now or s.class.puller == puller then return false end
  end
  return true
end

-- give adds a waiter to the reply.
local function give(pull, p, answer, id)
  local lane, n = p.lane, #pull.given + 1
  pull.reply.turns[n] = {
    verdict = answer.verdict, wait = answer.wait, remaining = answer.remaining, reset_after = answer.reset_after,
    capacity = answer.capacity, limit = answer.limit, at = answer.at, epoch = answer.epoch, keyed_epoch = answer.keyed_epoch,
    trial = answer.trial, watched = answer.watched,
    marks = answer.marks, member = answer.member, id = id, waited = max((answer.at or now) - p.since, 0),
    name = p.name, class = lane.class, keys = lane.keys, priority = lane.priority + 0, cost = p.cost, weight = p.weight,
    left = p.deadline > 0 and max(p.deadline - now, 1), since = p.since, deferrals = p.deferrals, history = p.history,
  }
  pull.given[n] = p.name .. ' ' .. (id or '-') .. ' ' .. p.raw
  pull.room = pull.room - 1
end

local function admit(pull, s, list, cost, at, refusal)
  local entry, p = s.front, s.front.place
  if refusal then
    give(pull, p, refusal)
  else
    -- What is left to other pullers only decides whether it goes, or their quota would idle.
    if pull.yielded then at = decide(list, cost) end
    list = with_member(list, at)
    if p.deadline == 0 and not s.of_callers then at = use('timing').on_the_beat(list, cost, at) end
    -- A gateway's callers have a class that ends in "~", and so short leases.
    local id = (s.of_callers and match(p.lane.class, '~$') or '') .. pull.id .. #pull.given
    charge(list, cost, at, id)
    -- Only a caller sees what is left of the limit.
    local b = tightest(list, cost)
    local answer = s.of_callers and probe(ADMITTED, at, b) or {verdict = ADMITTED, wait = at - now, limit = b and label(b)}
    give(pull, p, use('permit').extend(answer, list, at), id)
  end
  if not entry.out_of_turn then use('lanes').pop(p.lane) end
  entry.out_of_turn = nil
  places.remove(p)
  if entry.overtaken then use('parking').trade_tickets(entry) end
  if not refusal then use('turns').spend(p, entry.ticket, not pull.yielded) end
  s.front = use('ready').advance(entry)
end

local function yield(pull, s, list, cost)
  for _, b in ipairs(list) do
    if b.limit.per ~= 'worker' then pull.ahead[b.id] = (pull.ahead[b.id] or 0) + (cost[b.limit.unit] or 0) end
  end
  pull.yielded = true
  use('sources').count(s)
end

-- obstacle is timing.obstacle, but a bucket that an earlier waiter waits for is closed.
local function obstacle(pull, s, list, cost)
  local timing = use('timing')
  local b, look, at, steady = timing.obstacle(list, cost, pull.ahead, not s.own and 'worker')
  if b and b.keyed then return b, pull.ahead[b.id] and min(look, now + timing.LEAD) or look, at end
  for _, other in ipairs(list) do
    local closed = pull.closed[other.id]
    if closed and (cost[other.limit.unit] or 0) > 0 then
      return other, min(closed, now + (other.keyed and 2 * timing.LEAD or timing.POLL))
    end
  end
  local claimed = use('claims').against(s.front, list, cost)
  if claimed then return claimed, now + timing.POLL / 2 end
  return b, look, at, steady
end

-- wait deals with a front that must wait for a bucket.
local function wait(pull, s, b, look, steady)
  if look and state.binding ~= label(b) then put('binding', label(b)) end
  if b.keyed and s.own then
    use('parking').park(s.front, b, look)
  elseif b.keyed then
    pull.closed[b.id], pull.yielded = look, true
    use('sources').pass_lane(s.front)
  else
    pull.closed[b.id], s.done, s.blocked = look, true, b
    if s.own then pull.look, pull.steady = min(pull.look or look, look), steady end
  end
  s.front = nil
end

local function trial_is_due(entry)
  local scopes = use('scopes')
  for _, b in ipairs(scopes.over(scopes.traits(entry.lane.keys))) do
    if b.closed and b.next <= now then return true end
  end
  local list = pool and buckets_for(entry.lane.keys, parse_cost(entry.place.cost), true)
  return list and list.options and not use('pool').leave_to_earlier(entry, list) and use('pool').trial_is_due(list)
end

-- step serves, counts or parks the waiter that is next in line.
local function step(pull, s)
  local parking, entry = use('parking'), s.front
  -- Another than the first of a lane goes, if its call would be a trial.
  local trial = state.masks and s.own and not s.of_callers and trial_is_due(entry) and use('suspects').trial_from(entry.lane)
  if trial then entry.place, entry.out_of_turn = trial, true end
  local cost = parse_cost(entry.place.cost)
  local list = buckets_for(entry.lane.keys, cost, true)
  local verdict, time, cause = hopeless(list, cost)
  -- A waiter that is not to wait goes at once, to be told so.
  if verdict and s.own then return admit(pull, s, list, cost, now, probe(verdict, time, cause)) end
  if verdict then return use('sources').count(s) end
  -- The trial of a task that has failed before settles nothing, so it could be repeated for ever.
  if list.options and match(entry.place.history, ';') then use('pool').spare_trial(list) end

  local rival, promote, due = parking.rivals(entry, list, cost)
  if list.options and not rival then
    rival = use('pool').leave_to_earlier(entry, list)
    promote = rival
  end
  if promote then
    parking.promote(rival.id)
    return use('sources').refresh(pull.sources, true)
  elseif rival then
    return wait(pull, s, rival)
  end
  local b, look, at, steady = obstacle(pull, s, list, cost)
  if b then
    if b.keyed and s.own and at then use('claims').stake(entry, list, cost, b, min(at, now + NEVER)) end
    wait(pull, s, b, look, steady)
    if not b.keyed then return end
  elseif s.own then
    admit(pull, s, list, cost, at)
  else
    yield(pull, s, list, cost)
  end
  for _, id in ipairs(due) do
    if not b or id ~= b.id then
      parking.promote(id)
      use('sources').refresh(pull.sources, true)
    end
  end
end

local function has_slots()
  for _, l in ipairs(limits) do
    if l.kind == 'slots' then return true end
  end
end

-- serve returns when to look again.
local function serve(pull)
  local parking, sources, is_own, own = use('parking'), use('sources'), {}, #pull.sources
  for _, s in ipairs(pull.sources) do is_own[s.class] = true end
  for _, c in ipairs(classes.all) do
    if c.live > now and not is_own[c] then pull.sources[#pull.sources + 1] = {class = c, room = c.room} end
  end
  local shares_slots = #pull.sources > own and has_slots()
  parking.promote_due()
  for _ = 1, STEPS do
    if pull.room == 0 then return now end
    local s, unfinished = sources.first(pull.sources)
    if unfinished then return now end
    if not s then
      local look = pull.look or (parking.next_time() or now + NEVER) + 0
      return shares_slots and min(look, use('timing').for_slot()) or look
    end
    step(pull, s)
  end
  return now
end

return function(request)
  local reply = {turns = {}, expired = {}, audit = {}}
  tidy.confirm(request.puller, request.handled)
  local own = own_sources(request)
  if own[1] and kept(own, request.puller) then return {next = use('timing').POLL, waiting = -1} end

  local pull = {
    id = request.puller .. '.' .. request.serial .. '.', room = request.room, reply = reply,
    given = {}, ahead = {}, closed = {}, sources = {},
  }
  local more = tidy.overdue(reply, function(p, verdict)
    for _, s in ipairs(own) do
      if pull.room > 0 and s.class.name == p.lane.class then
        use('waiters').remove(p)
        give(pull, p, {verdict = verdict})
        return true
      end
    end
  end)
  tidy.abandoned(reply.audit)
  reply.watched = state.watch and state.watch + 0 > now
  if reply.watched and own[1] then use('scopes').greet() end
  own = own_sources(request)

  local look = now + NEVER
  for i, s in ipairs(own) do
    pull.sources[i] = s
    classes.offer(s.class, request.puller, pull.room, s.rank)
  end
  if paused and state.pace then forget('pace') end
  if own[1] and pull.room > 0 and not paused then look = serve(pull) end
  if pull.given[1] then
    tidy.hand_out(request.puller, request.serial, pull.given)
    use('pace').note(#pull.given)
  end

  local timing, room = use('timing'), pull.room + request.spare
  local keeps_up = pull.steady and pull.given[1] and room > #pull.given and not own_limits
  reply.waiting = 0
  for _, s in ipairs(own) do
    local at_own_limit = s.blocked and s.blocked.limit.per == 'worker'
    local kept_until = keeps_up and min(look, now + timing.HORIZON) + timing.LEAD / 2
    classes.offer(s.class, request.puller, at_own_limit and 0 or room, s.rank, kept_until)
    reply.waiting = reply.waiting + max(s.class.waiters, s.blocked and 1 or 0)
  end
  if places.size == 0 then more = tidy.sweep() or more end
  reply.more = more
  reply.next = more and 0 or min(max(look - now, 0), timing.POLL)
  reply.legacy = call('EXISTS', key.limits('places')) == 1
  return reply
end
