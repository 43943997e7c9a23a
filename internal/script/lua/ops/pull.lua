-- Admits the waiters whose turn has come, of those that the puller can start.
--
-- The pull walks all live classes in the line's order; see sources.lua. A waiter of the puller's own is admitted or
-- parked. A waiter that only another puller can start is counted, so that its quota is left for it. A pull has:
--   sources  the classes on the walk
--   room     how many more waiters the puller takes
--   given    a line for each waiter in the reply, from which tidy.lua can undo the pull
--   ahead    bucket ID -> the cost of the counted waiters
--   awaited  bucket ID -> when to look again, for each bucket that an earlier waiter on this walk waits for
--   left_any set once an earlier waiter has been left to another puller
--   look     the soonest that a waiter of the puller's own could be booked; steady is set if only a shared rate delays it
-- luacheck: read globals buckets_for charge decide final_verdict forget has_worker_limits key label limits now parse_cost
-- luacheck: read globals keeps_records paused pool probe put state tightest_bucket with_member

local places, classes, tidy = use('places'), use('classes'), use('tidy')
-- A step looks at every member of a pool, so a large pool's pull takes fewer.
local MAX_STEPS = pool and min(200, floor(512 / select(2, string.gsub(pool, ',', '')))) or 200
local STEPS_PER_LOAD = 4 -- what it costs to list all members' buckets
local OTHERS_KEEP_UP = -1 -- the reply's count of waiters when it was not worth counting them

-- own_sources lists the classes that the puller serves.
local function own_sources(request)
  local ranks, types, list = {}, {}, {}
  for _, queue in ipairs(request.queues) do ranks[queue.name] = queue.rank end
  for _, task_type in ipairs(request.types) do types[task_type.name] = true end
  for _, class in ipairs(classes.all) do
    local queue, task_type = match(class.name, '^([^/]*)/(.*)')
    local serves_type = task_type == '' or types[task_type] or not request.types[1]
    if ranks[queue] and serves_type then
      list[#list + 1] = {class = class, own = true, rank = ranks[queue], of_callers = classes.of_callers(class.name)}
    end
  end
  return list
end

-- others_keep_up reports whether each of these sources is covered by some other puller.
local function others_keep_up(own, puller)
  for _, source in ipairs(own) do
    if source.class.covered_until <= now or source.class.puller == puller then return false end
  end
  return true
end

local function keys_of(lane)
  return keeps_records and use('budgets').own_keys(lane) or lane.keys
end

-- give adds a waiter to the reply. id names its call, if it is admitted.
local function give(pull, place, answer, id)
  local lane, index = place.lane, #pull.given + 1
  pull.reply.turns[index] = {
    verdict = answer.verdict, wait = answer.wait, remaining = answer.remaining, reset_after = answer.reset_after,
    capacity = answer.capacity, limit = answer.limit, at = answer.at, epoch = answer.epoch, keyed_epoch = answer.keyed_epoch,
    trial = answer.trial, report_success = answer.report_success, marks = answer.marks, member = answer.member,
    mean_answer = answer.mean_answer, id = id, waited = max((answer.at or now) - place.arrival, 0),
    name = place.name, class = lane.class, keys = keys_of(lane), priority = lane.priority + 0, cost = place.cost,
    weight = place.weight, time_left = place.deadline > 0 and max(place.deadline - now, 1),
    arrival = place.arrival, deferrals = place.deferrals, history = place.history,
  }
  pull.given[index] = place.name .. ' ' .. (id or '-') .. ' ' .. place.raw
  pull.room = pull.room - 1
end

-- take_front removes a source's front waiter from the line.
local function take_front(source)
  local entry = source.front
  if not entry.out_of_turn then use('lanes').pop(entry.place.lane) end
  entry.out_of_turn = nil
  places.remove(entry.place)
end

-- turn_away hands over a front that is not to wait, so that it can be told why. It spends no turn.
local function turn_away(pull, source, refusal)
  give(pull, source.front.place, refusal)
  take_front(source)
  source.front = use('ready').advance(source.front)
end

-- admit books a front's call for a time, and hands the waiter over.
local function admit(pull, source, list, cost, at)
  local entry, place = source.front, source.front.place
  -- The counted waiters decide only whether this call goes. It takes the first free time, which would otherwise idle.
  if pull.left_any then at = decide(list, cost) end
  list = with_member(list, at)
  if place.deadline == 0 and not source.of_callers then at = use('timing').on_the_beat(list, cost, at) end
  local id = pull.id .. #pull.given
  if source.of_callers and string.sub(place.lane.class, -1) == GATEWAY_CLASS_SUFFIX then id = SHORT_LEASE_PREFIX .. id end
  charge(list, cost, at, id)

  -- Only a caller is told what is left of the limit. A task would not read it.
  local bucket = tightest_bucket(list, cost)
  local answer = source.of_callers and probe(ADMITTED, at, bucket) or
    {verdict = ADMITTED, wait = at - now, limit = bucket and label(bucket)}
  local permit = use('permit')
  give(pull, place, permit.record(permit.extend(answer, list, at), id, keys_of(place.lane), place.cost), id)

  take_front(source)
  local traded = use('parking').charge_sibling(entry)
  use('turns').spend(place, entry.ticket, not pull.left_any)
  source.front = use('ready').advance(entry)
  if traded then use('sources').refresh(pull.sources) end
end

-- count_foreign leaves a foreign front's cost for its own puller.
local function count_foreign(pull, source, list, cost)
  for _, bucket in ipairs(list) do
    if bucket.limit.per ~= 'worker' then
      pull.ahead[bucket.id] = (pull.ahead[bucket.id] or 0) + (cost[bucket.limit.unit] or 0)
    end
  end
  pull.left_any = true
  use('sources').count(source)
end

-- obstacle answers as timing.obstacle does. A bucket that an earlier waiter awaits or has claimed is an obstacle too.
local function obstacle(pull, source, list, cost)
  -- This worker's own limits say nothing of another puller's waiters.
  local bucket, look, at, steady = use('timing').obstacle(list, cost, pull.ahead, not source.own and 'worker')
  if bucket and bucket.parks then return bucket, pull.ahead[bucket.id] and min(look, now + PULL_LEAD) or look, at end
  for _, other in ipairs(list) do
    local awaited = pull.awaited[other.id]
    if awaited and (cost[other.limit.unit] or 0) > 0 then
      return other, min(awaited, now + (other.parks and 2 * PULL_LEAD or PULL_EVERY))
    end
  end
  local claimed = use('claims').against(source.front, list, cost)
  if claimed then return claimed, now + PULL_EVERY / 2 end
  return bucket, look, at, steady
end

-- hold_back deals with a front that must wait for a bucket. Waiting for a bucket that parks holds
-- back only the front's lane. Waiting for any other bucket ends the walk for the whole source.
local function hold_back(pull, source, bucket, look, steady)
  if look and state.binding ~= label(bucket) then put('binding', label(bucket)) end
  local front = source.front
  if source.own and bucket.limit.unit == MONEY and use('budgets').holds_up_cheaper(bucket, front.place) then
    use('budgets').move_to_await_refunds(front.place)
    use('sources').refresh(pull.sources)
  elseif bucket.parks and source.own then
    use('parking').park(front, bucket, look)
  elseif bucket.parks then
    pull.awaited[bucket.id], pull.left_any = look, true
    use('sources').pass_lane(source.front)
  else
    pull.awaited[bucket.id], source.done, source.blocked = look, true, bucket
    if source.own then pull.look, pull.steady = min(pull.look or look, look), steady end
  end
  source.front = nil
end

-- hold_over_budget deals with a front for which a budget is spent until a time.
local function hold_over_budget(pull, source, budget, time)
  local budgets, front = use('budgets'), source.front
  if not source.own then
    use('sources').count(source)
  elseif budgets.is_over_budget(front.lane) then
    hold_back(pull, source, budgets.private_bucket(front.lane, budget), min(time, now + NEVER))
  else
    budgets.move_over_budget(front.place)
    use('sources').refresh(pull.sources)
  end
end

-- trial_is_due reports whether an entry's call would be the trial of a tripped breaker.
local function trial_is_due(entry)
  local scopes = use('scopes')
  for _, breaker in ipairs(scopes.over(scopes.traits(entry.lane.keys))) do
    if breaker.tripped and breaker.next_trial <= now then return true end
  end
  local list = pool and buckets_for(entry.lane.keys, parse_cost(entry.place.cost), true)
  return list and list.options and not use('pool').leave_to_earlier(entry, list) and use('pool').trial_is_due(list)
end

-- pick_trial puts another task of a front's lane in the front's place, if that task makes a better trial.
local function pick_trial(source)
  local entry = source.front
  local place = source.own and not source.of_callers and trial_is_due(entry) and use('blame').trial_from(entry.lane)
  if place then entry.place, entry.out_of_turn = place, true end
end

local function promote(pull, bucket_id)
  use('parking').promote(bucket_id)
  use('sources').refresh(pull.sources, true)
end

-- step admits, counts or holds back the waiter that is next in line.
local function step(pull, source)
  local entry = source.front
  if state.masks then pick_trial(source) end
  local cost = parse_cost(entry.place.cost)
  local list = buckets_for(entry.lane.keys, cost, true)
  local verdict, time, cause = final_verdict(list, cost)
  if verdict and source.own then return turn_away(pull, source, probe(verdict, time, cause)) end
  if verdict then return use('sources').count(source) end
  if keeps_records then
    local budget, spent_until = use('budgets').spent(list, cost)
    if budget then return hold_over_budget(pull, source, budget, spent_until) end
  end
  if list.options and classes.of_callers(source.class.name) then use('pool').spare_caller(list) end
  if list.options and source.own then use('pool').limit_handlers(list, pull.handlers) end
  -- A trial by a task that has failed before proves nothing, and so could be repeated for ever.
  if list.options and match(entry.place.history, ';') then use('pool').avoid_trial(list) end

  -- A parked lane may go before this waiter.
  local rival_bucket, promote_rival, due = use('parking').find_rival(entry, list, cost)
  if list.options and not rival_bucket then
    rival_bucket = use('pool').leave_to_earlier(entry, list)
    promote_rival = rival_bucket
  end
  if promote_rival then return promote(pull, rival_bucket.id) end
  if rival_bucket then return hold_back(pull, source, rival_bucket) end

  local bucket, look, at, steady = obstacle(pull, source, list, cost)
  if bucket then
    if bucket.keyed and source.own and at then use('claims').stake(entry, list, cost, bucket, min(at, now + NEVER)) end
    hold_back(pull, source, bucket, look, steady)
    if not bucket.parks then return end
  elseif source.own then
    admit(pull, source, list, cost, at)
  else
    count_foreign(pull, source, list, cost)
  end
  -- The lanes that were parked after this waiter's turn now get theirs.
  for _, bucket_id in ipairs(due) do
    if not bucket or bucket_id ~= bucket.id then promote(pull, bucket_id) end
  end
end

local function has_slots()
  for _, limit in ipairs(limits) do
    if limit.kind == 'slots' then return true end
  end
end

-- add_foreign_sources adds the live classes of other pullers to the walk, and reports whether there are any.
local function add_foreign_sources(pull)
  local is_own, own_count = {}, #pull.sources
  for _, source in ipairs(pull.sources) do is_own[source.class] = true end
  for _, class in ipairs(classes.all) do
    if class.live_until > now and not is_own[class] then
      pull.sources[#pull.sources + 1] = {class = class, room = classes.offered_room(class)}
    end
  end
  return #pull.sources > own_count
end

-- serve walks the line, and returns when the puller should look again.
local function serve(pull)
  local parking, sources = use('parking'), use('sources')
  local shares_slots = add_foreign_sources(pull) and has_slots()
  parking.note_config(pull.config)
  parking.promote_due()
  for steps = 1, MAX_STEPS do
    local is_spent = pool and pull.given[1] and steps + STEPS_PER_LOAD * use('members').loads > MAX_STEPS
    if pull.room == 0 or is_spent then return now end
    local source, needs_another_run = sources.first(pull.sources)
    if needs_another_run then return now end
    if not source then
      local look = pull.look or (parking.next_time() or now + NEVER) + 0
      return shares_slots and min(look, use('timing').for_slot()) or look
    end
    step(pull, source)
  end
  return now
end

-- hand_over gives the puller a waiter out of turn and not admitted, if the puller can take it. It reports whether it could.
local function hand_over(pull, own, place, verdict)
  for _, source in ipairs(own) do
    if pull.room > 0 and source.class.name == place.lane.class then
      use('waiters').remove(place)
      give(pull, place, {verdict = verdict})
      return true
    end
  end
end

-- offer_room records the room that the puller has left after a pull, and returns how many of its waiters are left.
local function offer_room(pull, own, request, look)
  local room, waiting = pull.room + request.extra_room, 0
  -- A puller that got what the rate allows, and has room for more, covers its classes until its next pull.
  local keeps_up = pull.steady and pull.given[1] and room > #pull.given and not has_worker_limits
  local covered_until = keeps_up and min(look, now + HORIZON) + PULL_LEAD / 2
  for _, source in ipairs(own) do
    local at_worker_limit = source.blocked and source.blocked.limit.per == 'worker'
    classes.offer(source.class, request.puller, at_worker_limit and 0 or room, source.rank, covered_until)
    waiting = waiting + max(source.class.waiters, source.blocked and 1 or 0)
  end
  return waiting
end

return function(request)
  tidy.confirm(request.puller, request.handled)
  local own = own_sources(request)
  if own[1] and others_keep_up(own, request.puller) then return {next = PULL_EVERY, waiting = OTHERS_KEEP_UP, paused = paused} end

  local reply = {turns = {}, expired = {}, audit = {}, paused = paused}
  local pull = {
    id = request.puller .. '.' .. request.serial .. '.', room = request.room, config = request.config, reply = reply,
    handlers = pool and use('pool').parse_handlers(request.handlers), given = {}, ahead = {}, awaited = {}, sources = {},
  }
  reply.more = tidy.overdue(reply, function(place, verdict) return hand_over(pull, own, place, verdict) end)
  reply.more = tidy.abandoned(reply.audit) or reply.more
  reply.report_success = state.watch and state.watch + 0 > now
  if reply.report_success and own[1] then use('scopes').note_credential() end

  own = own_sources(request) -- tidying may have put waiters back in classes that were empty
  for i, source in ipairs(own) do
    pull.sources[i] = source
    classes.offer(source.class, request.puller, pull.room, source.rank)
  end
  if paused and state.pace then forget('pace') end
  local look = now + NEVER
  if own[1] and pull.room > 0 and not paused then look = serve(pull) end
  if pull.given[1] then
    tidy.hand_out(request.puller, request.serial, pull.given)
    use('pace').note(#pull.given)
  end

  reply.waiting = offer_room(pull, own, request, look)
  if places.size == 0 then reply.more = tidy.sweep() or reply.more end
  reply.next = reply.more and 0 or min(max(look - now, 0), PULL_EVERY)
  reply.legacy = call('EXISTS', key.limits('places')) == 1
  return reply
end
