-- A waiter is tied to no member. To the line, the pool is a few more buckets, which have room
-- when some member has. Only a call that is being admitted draws on a member's own buckets.
--
-- @pool:*            has room when any member's member-wide buckets have. It is shared, so the whole line waits for it
-- @pool:*:KEYS       has room when any member has room for this model or tenant. It is keyed, so a lane parks behind it
-- @pool:NAME[:KEYS]  the same two for a waiter that is restricted to the member NAME. Both are keyed,
--                    and later waiters leave that member to a lane which is parked behind either
--
-- A list of buckets for a pool also has:
--   options      the members that the call may have; see members.lua
--   others       for a restricted call, the members that an unrestricted call may have
--   narrowed_by  the KEYS above, or ''
--   call         the call's keys, whether its reply will be reported, whether it is a caller's, and whether any member is out
-- luacheck: read globals list_buckets head implicit_limit label now parse_cost value_of

local members = use('members')
local LIMIT = implicit_limit('@pool', 'pool', 'requests', '@pool')
local PARTS_EACH, MIN_PARTS = 3, 24 -- the calls ahead are dealt to the members in so many parts, which bounds the work

-- look sets when an option has room, in `at` and `guess`, and its `rank`. A time that can be booked ranks before any guess.
local function look(option, cost, part)
  option.at, option.guess, option.binding = members.time_at(option, cost, option.calls, part)
  if option.left_to_earlier or option.lacks_handler then option.at, option.guess = max(option.at, now + PULL_LEAD), true end
  option.rank = option.guess and max(option.at, now + HORIZON + 1) or option.at
end

-- first returns the option with the best rank, after each has been dealt so many calls. The second result has the worst.
local function first(options, cost, calls, part)
  local best, worst = options[1], options[1]
  for i = 1, #options do
    local option = options[i]
    option.calls = calls
    look(option, cost, part)
    if option.rank < best.rank then best = option end
    if option.rank > worst.rank then worst = option end
  end
  return best, worst
end

-- soonest returns the option that can take a call first, after `ahead` equal calls have been dealt to the members.
local function soonest(options, cost, ahead, part)
  if ahead == 0 then return (first(options, cost, 0, part)) end
  local untripped = {}
  for _, option in ipairs(options) do untripped[#untripped + 1] = not option.tripped and option or nil end
  options = untripped[1] and untripped or options
  if ahead > PARTS_EACH * #options then
    -- With the calls dealt equally, the answer is between the best and the worst time. For like members, those are close.
    local best, worst = first(options, cost, floor(ahead / #options), part)
    if worst.rank - best.rank <= max((best.rank - now) / 8, SECOND / 2) then return best end
  end
  local best, dealt = first(options, cost, 0, part), math.ceil(ahead / max(PARTS_EACH * #options, MIN_PARTS))
  while ahead > 0 do
    best.calls, ahead = best.calls + min(dealt, ahead), ahead - dealt
    look(best, cost, part)
    best = options[1]
    for i = 2, #options do
      if options[i].rank < best.rank then best = options[i] end
    end
  end
  return best
end

local function nothing() end

local ALGORITHM = {
  exact = true,
  recheck = SECOND, -- nothing makes this bucket due when a member comes back
  take = nothing, undo = nothing, adjust = nothing,
  saves = function() return true end,

  earliest = function(bucket, n, ahead)
    if not bucket.options then return now end
    ahead = floor(ahead / max(n, 1))
    -- A list's two buckets are asked the same question one after the other.
    local wide = bucket.options.wide
    if not (bucket.narrow and wide and wide.cost == bucket.cost and wide.ahead == ahead) then
      local found = soonest(bucket.options, bucket.cost, ahead, 'wide')
      wide = {cost = bucket.cost, ahead = ahead, at = found.at, guess = found.guess, binding = found.binding, option = found}
      bucket.options.wide = wide
    end
    local option, at, guess = wide, wide.at, wide.guess
    if bucket.narrow then
      -- The bucket for KEYS binds only where it is later than the member-wide one, which is in the list too.
      local narrow_at, narrow_guess = members.time_at(wide.option, bucket.cost, ahead, 'narrow')
      if narrow_at <= at and not narrow_guess then return now end
      option = soonest(bucket.options, bucket.cost, ahead)
      if option.at <= at and (guess or not option.guess) then return now end
    end
    bucket.label = bucket.value ~= '*' and option.binding and label(option.binding) or nil
    return option.at, option.guess
  end,
}

local pool = {}

-- add appends to a list the pool's buckets for one member or, with the name '*', for any.
-- With no options the buckets always have room, and serve only to find the lanes that are parked behind them.
local function add(list, name, keys, options, cost)
  local function append(id, keyed, narrow)
    list[#list + 1] = {
      id = id, keyed = keyed, parks = keyed, narrow = narrow, value = name,
      limit = LIMIT, algorithm = ALGORITHM, options = options, cost = cost,
    }
  end
  append('@pool:' .. name, name ~= '*', false)
  if keys ~= '' then append('@pool:' .. name .. keys, true, true) end
  return list
end

function pool.add_buckets(list, keys, cost, reports)
  local calls = members.calls_like(keys, cost, reports)
  local options, others, refusal = members.eligible(members.options(calls), keys, cost, list.paused)
  list.refusal, list.cost, list.narrowed_by = refusal, cost, calls.narrowed_by
  list.call = {keys = keys, reports = reports, any_tripped = calls.any_tripped}
  if refusal then return end
  list.options, list.others = options, others
  add(list, '*', list.narrowed_by, not others and options, cost)
  if others then add(list, soonest(options, cost, #options > 1 and 1 or 0).name, list.narrowed_by, options, cost) end
end

-- leave_to_earlier keeps an unrestricted waiter off each member that an earlier waiter is parked for.
-- If that earlier waiter should be promoted now, it returns the bucket that the waiter is parked behind.
function pool.leave_to_earlier(entry, list)
  if list.others or not use('parking').any_lane_is_parked() then return nil end
  for _, option in ipairs(list.options) do
    local rival, promote = use('parking').find_rival(entry, add({}, option.name, list.narrowed_by), list.cost)
    option.left_to_earlier = rival ~= nil
    if promote then return rival end
  end
end

-- keep_off keeps a waiter off each tripped member that a test picks, if it can have another member.
local function keep_off(list, test)
  local options, any_untripped = list.options, false
  for _, option in ipairs(options) do any_untripped = any_untripped or not option.tripped end
  for i = any_untripped and #options or 0, 1, -1 do
    if options[i].tripped and test(options[i]) then table.remove(options, i) end
  end
end

-- avoid_trial keeps a task from making a trial.
function pool.avoid_trial(list)
  keep_off(list, function() return true end)
end

-- spare_caller marks a list as a caller's, and keeps the caller from making a trial unless one is needed.
function pool.spare_caller(list)
  list.call.is_caller = true
  keep_off(list, function(option) return use('trials').spares_caller(option) end)
end

-- parse_handlers reads a request's "east=3,west=0".
function pool.parse_handlers(text)
  local handlers = {}
  for name, n in string.gmatch(text, '([^,=]+)=(%d+)') do handlers[name] = n + 0 end
  return handlers
end

-- limit_handlers keeps a task off the members that hold their share of its worker's handlers.
-- handlers has how many more of those each member may have, and is counted down.
function pool.limit_handlers(list, handlers)
  list.call.handlers = handlers
  for _, option in ipairs(list.options) do option.lacks_handler = (handlers[option.name] or NEVER) <= 0 end
end

-- trial_is_due reports whether the call would go to a tripped member now, as its trial.
function pool.trial_is_due(list)
  for _, option in ipairs(list.options) do
    for _, bucket in ipairs(option.like) do
      if bucket.tripped and not option.left_to_earlier and members.time_at(option, list.cost, 0) <= now then return true end
    end
  end
end

local function is_over_share(option)
  for _, bucket in ipairs(members.own(option)) do
    if bucket.algorithm.is_over and bucket.algorithm.is_over(bucket) then return true end
  end
end

-- pick returns a member that has room at a time. A member whose trial is due comes first.
-- Otherwise the members take turns: those that hold less than their share of the slots, if any does.
local function pick(list, at)
  local function has_room(option, part)
    look(option, list.cost, part)
    return option.at <= at and not option.guess
  end
  local candidates = {}
  for _, option in ipairs(list.options) do
    option.calls = 0
    if option.tripped and has_room(option) then return option end
    if not option.tripped and has_room(option, 'wide') then candidates[#candidates + 1] = option end
  end
  -- The options of a call that prefers some members are in its order of preference.
  local takes_turns, over_share = value_of(list.call.keys, '@prefer') == '', nil
  for i = 0, #candidates - 1 do
    local option = candidates[((takes_turns and head.admitted or 0) + i) % #candidates + 1]
    if has_room(option) then
      if not (takes_turns and is_over_share(option)) then return option end
      over_share = over_share or option
    end
  end
  return over_share or soonest(list.options, list.cost, 0)
end

-- choose picks the member for a call that is about to be booked for a time, and returns the call's list of buckets there.
function pool.choose(list, at)
  local option = pick(list, at)
  members.forget_times(option)
  if list.call.any_tripped then use('trials').note(option, list.call.is_caller) end
  if list.call.handlers then list.call.handlers[option.name] = (list.call.handlers[option.name] or NEVER) - 1 end
  return list_buckets('&@member=' .. option.name .. list.call.keys, list.cost, list.call.reports)
end

-- waited_for lists the pool's buckets that may have room sooner, now that a call has given something back to its member.
function pool.waited_for(list)
  local keys, cost = match(list.keys, '^&@member=[^&]*(.*)'), parse_cost('-')
  local narrowed_by = members.calls_like(keys, cost, true).narrowed_by
  return add(add({}, '*', narrowed_by), list.member, narrowed_by)
end

return pool
