-- Admits the waiters whose turn has come, of those that the puller can start.
-- luacheck: read globals buckets_for charge decide forget final_verdict key label limits now has_worker_limits parse_cost
-- luacheck: read globals paused pool probe put state tightest_bucket with_member

local places, classes, tidy = use('places'), use('classes'), use('tidy')
local STEPS = 200

-- own_sources lists the classes that the puller serves.
local function own_sources(request)
  local ranks, types, list = {}, {}, {}
  for _, queue in ipairs(request.queues) do ranks[queue.name] = queue.rank end
  for _, kind in ipairs(request.types) do types[kind.name] = true end
  for _, class in ipairs(classes.all) do
    local queue, kind = match(class.name, '^([^/]*)/(.*)')
    if ranks[queue] and (kind == '' or types[kind] or not request.types[1]) then
      list[#list + 1] = {class = class, own = true, rank = ranks[queue], of_callers = classes.of_callers(class.name)}
    end
  end
  return list
end

-- kept reports whether other pullers keep up with all of these classes.
local function others_keep_up(list, puller)
  for _, source in ipairs(list) do
    if source.class.covered_until <= now or source.class.puller == puller then return false end
  end
  return true
end

-- give adds a waiter to the reply.
local function give(pull, place, answer, id)
  local lane, n = place.lane, #pull.given + 1
  pull.reply.turns[n] = {
    verdict = answer.verdict, wait = answer.wait, remaining = answer.remaining, reset_after = answer.reset_after,
    capacity = answer.capacity, limit = answer.limit, at = answer.at, epoch = answer.epoch, keyed_epoch = answer.keyed_epoch,
    trial = answer.trial, report_success = answer.report_success,
    marks = answer.marks, member = answer.member, id = id, waited = max((answer.at or now) - place.arrival, 0),
    name = place.name, class = lane.class, keys = lane.keys, priority = lane.priority + 0, cost = place.cost, weight = place.weight,
    time_left = place.deadline > 0 and max(place.deadline - now, 1), arrival = place.arrival, deferrals = place.deferrals, history = place.history,
  }
  pull.given[n] = place.name .. ' ' .. (id or '-') .. ' ' .. place.raw
  pull.room = pull.room - 1
end

local function admit(pull, source, list, cost, at, refusal)
  local entry, place = source.front, source.front.place
  if refusal then
    give(pull, place, refusal)
  else
    -- What is left to other pullers only decides whether it goes, or their quota would idle.
    if pull.yielded then at = decide(list, cost) end
    list = with_member(list, at)
    if place.deadline == 0 and not source.of_callers then at = use('timing').on_the_beat(list, cost, at) end
    local id = pull.id .. #pull.given
    if source.of_callers and string.sub(place.lane.class, -1) == GATEWAY_CLASS_SUFFIX then id = SHORT_LEASE_PREFIX .. id end
    charge(list, cost, at, id)
    -- Only a caller sees what is left of the limit.
    local bucket = tightest_bucket(list, cost)
    local answer = source.of_callers and probe(ADMITTED, at, bucket) or {verdict = ADMITTED, wait = at - now, limit = bucket and label(bucket)}
    give(pull, place, use('permit').extend(answer, list, at), id)
  end
  if not entry.out_of_turn then use('lanes').pop(place.lane) end
  entry.out_of_turn = nil
  places.remove(place)
  local traded = not refusal and use('parking').trade_tickets(entry)
  if not refusal then use('turns').spend(place, entry.ticket, not pull.yielded) end
  source.front = use('ready').advance(entry)
  if traded then use('sources').refresh(pull.sources) end
end

local function count_foreign(pull, source, list, cost)
  for _, bucket in ipairs(list) do
    if bucket.limit.per ~= 'worker' then pull.ahead[bucket.id] = (pull.ahead[bucket.id] or 0) + (cost[bucket.limit.unit] or 0) end
  end
  pull.yielded = true
  use('sources').count(source)
end

-- obstacle is timing.obstacle, but a bucket that an earlier waiter waits for is closed.
local function obstacle(pull, source, list, cost)
  local timing = use('timing')
  local bucket, look, at, steady = timing.obstacle(list, cost, pull.ahead, not source.own and 'worker')
  if bucket and bucket.keyed then return bucket, pull.ahead[bucket.id] and min(look, now + PULL_LEAD) or look, at end
  for _, other in ipairs(list) do
    local awaited = pull.awaited[other.id]
    if awaited and (cost[other.limit.unit] or 0) > 0 then
      return other, min(awaited, now + (other.keyed and 2 * PULL_LEAD or PULL_EVERY))
    end
  end
  local claimed = use('claims').against(source.front, list, cost)
  if claimed then return claimed, now + PULL_EVERY / 2 end
  return bucket, look, at, steady
end

-- wait deals with a front that must wait for a bucket.
local function wait(pull, source, bucket, look, steady)
  if look and state.binding ~= label(bucket) then put('binding', label(bucket)) end
  if bucket.keyed and source.own then
    use('parking').park(source.front, bucket, look)
  elseif bucket.keyed then
    pull.awaited[bucket.id], pull.yielded = look, true
    use('sources').pass_lane(source.front)
  else
    pull.awaited[bucket.id], source.done, source.blocked = look, true, bucket
    if source.own then pull.look, pull.steady = min(pull.look or look, look), steady end
  end
  source.front = nil
end

local function trial_is_due(entry)
  local scopes = use('scopes')
  for _, bucket in ipairs(scopes.over(scopes.traits(entry.lane.keys))) do
    if bucket.tripped and bucket.next_trial <= now then return true end
  end
  local list = pool and buckets_for(entry.lane.keys, parse_cost(entry.place.cost), true)
  return list and list.options and not use('pool').leave_to_earlier(entry, list) and use('pool').trial_is_due(list)
end

-- step serves, counts or parks the waiter that is next in line.
local function step(pull, source)
  local parking, entry = use('parking'), source.front
  -- Another than the first of a lane goes, if its call would be a trial.
  local trial = state.masks and source.own and not source.of_callers and trial_is_due(entry) and use('blame').trial_from(entry.lane)
  if trial then entry.place, entry.out_of_turn = trial, true end
  local cost = parse_cost(entry.place.cost)
  local list = buckets_for(entry.lane.keys, cost, true)
  local verdict, time, cause = final_verdict(list, cost)
  -- A waiter that is not to wait goes at once, to be told so.
  if verdict and source.own then return admit(pull, source, list, cost, now, probe(verdict, time, cause)) end
  if verdict then return use('sources').count(source) end
  -- The trial of a task that has failed before settles nothing, so it could be repeated for ever.
  if list.options and match(entry.place.history, ';') then use('pool').avoid_trial(list) end

  local rival, promote, due = parking.rivals(entry, list, cost)
  if list.options and not rival then
    rival = use('pool').leave_to_earlier(entry, list)
    promote = rival
  end
  if promote then
    parking.promote(rival.id)
    return use('sources').refresh(pull.sources, true)
  elseif rival then
    return wait(pull, source, rival)
  end
  local bucket, look, at, steady = obstacle(pull, source, list, cost)
  if bucket then
    if bucket.keyed and source.own and at then use('claims').stake(entry, list, cost, bucket, min(at, now + NEVER)) end
    wait(pull, source, bucket, look, steady)
    if not bucket.keyed then return end
  elseif source.own then
    admit(pull, source, list, cost, at)
  else
    count_foreign(pull, source, list, cost)
  end
  for _, id in ipairs(due) do
    if not bucket or id ~= bucket.id then
      parking.promote(id)
      use('sources').refresh(pull.sources, true)
    end
  end
end

local function has_slots()
  for _, limit in ipairs(limits) do
    if limit.kind == 'slots' then return true end
  end
end

-- serve returns when to look again.
local function serve(pull)
  local parking, sources, is_own, own = use('parking'), use('sources'), {}, #pull.sources
  for _, source in ipairs(pull.sources) do is_own[source.class] = true end
  for _, class in ipairs(classes.all) do
    if class.live_until > now and not is_own[class] then pull.sources[#pull.sources + 1] = {class = class, room = class.room} end
  end
  local shares_slots = #pull.sources > own and has_slots()
  parking.promote_due()
  for _ = 1, STEPS do
    if pull.room == 0 then return now end
    local source, unfinished = sources.first(pull.sources)
    if unfinished then return now end
    if not source then
      local look = pull.look or (parking.next_time() or now + NEVER) + 0
      return shares_slots and min(look, use('timing').for_slot()) or look
    end
    step(pull, source)
  end
  return now
end

return function(request)
  local reply = {turns = {}, expired = {}, audit = {}}
  tidy.confirm(request.puller, request.handled)
  local own = own_sources(request)
  if own[1] and others_keep_up(own, request.puller) then return {next = PULL_EVERY, waiting = -1} end

  local pull = {
    id = request.puller .. '.' .. request.serial .. '.', room = request.room, reply = reply,
    given = {}, ahead = {}, awaited = {}, sources = {},
  }
  local more = tidy.overdue(reply, function(place, verdict)
    for _, source in ipairs(own) do
      if pull.room > 0 and source.class.name == place.lane.class then
        use('waiters').remove(place)
        give(pull, place, {verdict = verdict})
        return true
      end
    end
  end)
  tidy.abandoned(reply.audit)
  reply.report_success = state.watch and state.watch + 0 > now
  if reply.report_success and own[1] then use('scopes').note_credential() end
  own = own_sources(request)

  local look = now + NEVER
  for i, source in ipairs(own) do
    pull.sources[i] = source
    classes.offer(source.class, request.puller, pull.room, source.rank)
  end
  if paused and state.pace then forget('pace') end
  if own[1] and pull.room > 0 and not paused then look = serve(pull) end
  if pull.given[1] then
    tidy.hand_out(request.puller, request.serial, pull.given)
    use('pace').note(#pull.given)
  end

  local room = pull.room + request.extra_room
  local keeps_up = pull.steady and pull.given[1] and room > #pull.given and not has_worker_limits
  reply.waiting = 0
  for _, source in ipairs(own) do
    local at_own_limit = source.blocked and source.blocked.limit.per == 'worker'
    local kept_until = keeps_up and min(look, now + HORIZON) + PULL_LEAD / 2
    classes.offer(source.class, request.puller, at_own_limit and 0 or room, source.rank, kept_until)
    reply.waiting = reply.waiting + max(source.class.waiters, source.blocked and 1 or 0)
  end
  if places.size == 0 then more = tidy.sweep() or more end
  reply.more = more
  reply.next = more and 0 or min(max(look - now, 0), PULL_EVERY)
  reply.legacy = call('EXISTS', key.limits('places')) == 1
  return reply
end
