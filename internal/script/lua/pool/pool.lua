-- A waiter is tied to no member. To the line, the pool is a few more buckets, which
-- have room when some member has. Only an admitted call draws on a member's own.
--
-- @pool:*            any member, by what holds for all its calls. It stops the line
-- @pool:*:KEYS       any member, by all that holds for this model or tenant. It parks a lane
-- @pool:NAME[:KEYS]  the same two for a waiter that cannot have just any member, and
--                    waits for this one. Both park, and later waiters leave it the member
-- luacheck: read globals list_buckets head implicit_limit label now parse_cost value_of

local members = use('members')
local LIMIT = implicit_limit('@pool', 'pool', 'requests', '@pool')
local SHARES = 24 -- in how many parts the calls ahead are dealt to the members

-- look sets an option's `at` and `guess`, and its `rank`: a time that can be booked comes before any guess.
local function look(option, cost, only_wide)
  option.at, option.guess, option.binding = members.time_at(option, cost, option.calls, only_wide)
  if option.left_to_earlier then option.at, option.guess = max(option.at, now + PULL_LEAD), true end
  option.rank = option.guess and max(option.at, now + HORIZON + 1) or option.at
end

-- soonest returns the option that takes a call first, after so many like it.
local function soonest(options, cost, ahead, only_wide)
  local function first(skip_out)
    local best
    for _, option in ipairs(options) do
      if not (skip_out and option.tripped) and (not best or option.rank < best.rank) then best = option end
    end
    return best or first(false)
  end
  for _, option in ipairs(options) do
    option.calls = 0
    look(option, cost, only_wide)
  end
  local best, share = first(ahead > 0), math.ceil(ahead / SHARES)
  while ahead > 0 do
    best.calls, ahead = best.calls + min(share, ahead), ahead - share
    look(best, cost, only_wide)
    best = first(true)
  end
  return best
end

local function nothing() end

local ALGORITHM = {
  exact = true,
  recheck = SECOND, -- a member that comes back tells nobody
  take = nothing, undo = nothing, adjust = nothing,
  saves = function() return true end,

  earliest = function(bucket, n, ahead)
    if not bucket.options then return now end
    ahead = floor(ahead / max(n, 1))
    local option = soonest(bucket.options, bucket.cost, ahead, true)
    local at, guess = option.at, option.guess
    if bucket.narrow then
      option = soonest(bucket.options, bucket.cost, ahead, false)
      if option.at <= at and (guess or not option.guess) then return now end
    end
    bucket.label = bucket.value ~= '*' and option.binding and label(option.binding) or nil
    return option.at, option.guess
  end,
}

local pool = {}

-- keys_of joins what tells a call's buckets from other calls' at the same members.
local function keys_of(options)
  local text, seen = '', {}
  for _, option in ipairs(options) do
    for _, bucket in ipairs(option.own) do
      local value = not members.is_wide(bucket) and ':' .. match(bucket.value, '[^/]*$')
      if value and not seen[value] then text, seen[value] = text .. value, true end
    end
  end
  return text
end

-- add appends the buckets of one member, or of any. With no options, they only keep the waiters' order.
local function add(list, name, keys, options, cost)
  local function append(id, keyed, narrow)
    list[#list + 1] = {
      id = id, keyed = keyed, narrow = narrow, value = name, limit = LIMIT, algorithm = ALGORITHM, options = options, cost = cost,
    }
  end
  append('@pool:' .. name, name ~= '*', false)
  if keys ~= '' then append('@pool:' .. name .. keys, true, true) end
  return list
end

function pool.add_buckets(list, keys, cost, reports)
  local all = members.options(list, keys, cost, reports)
  local options, others, refusal = members.eligible(all, keys, cost)
  list.refusal, list.cost, list.narrowed_by = refusal, cost, keys_of(all)
  if refusal then return end
  list.options, list.others = options, others
  add(list, '*', list.narrowed_by, not others and options, cost)
  if others then add(list, soonest(options, cost, #options > 1 and 1 or 0).name, list.narrowed_by, options, cost) end
end

-- leave_to_earlier keeps a waiter off the members that earlier ones are parked for.
-- It returns the bucket of such a one that is to be promoted first.
function pool.leave_to_earlier(entry, list)
  if list.others then return nil end
  for _, option in ipairs(list.options) do
    local rival, promote = use('parking').rivals(entry, add({}, option.name, list.narrowed_by), list.cost)
    option.left_to_earlier = rival ~= nil
    if promote then return rival end
  end
end

-- spare_trial keeps a waiter off the members that are out, if it can have another.
function pool.avoid_trial(list)
  local options, any_in = list.options, false
  for _, option in ipairs(options) do any_in = any_in or not option.tripped end
  for i = any_in and #options or 0, 1, -1 do
    if options[i].tripped then table.remove(options, i) end
  end
end

-- trial_is_due reports whether the call would go to a member that is stopped.
function pool.trial_is_due(list)
  for _, option in ipairs(list.options) do
    for _, bucket in ipairs(option.own) do
      if bucket.tripped and not option.left_to_earlier and members.time_at(option, list.cost, 0) <= now then return true end
    end
  end
end

-- choose returns the list of a member that has room at a time: one whose trial is due, or else each in turn.
function pool.choose(list, at)
  local first, ready = soonest(list.options, list.cost, 0), {}
  for _, option in ipairs(list.options) do
    if option.at <= at and not option.guess then
      if option.tripped then return option.list end
      ready[#ready + 1] = option
    end
  end
  -- A call that prefers some members has them in its order.
  local turn = value_of(first.list.keys, '@prefer') == '' and head.admitted % max(#ready, 1) or 0
  return (ready[turn + 1] or first).list
end

-- waited_for lists the buckets behind which a waiter may be parked for the member of a call.
function pool.waited_for(list)
  local keys, cost = match(list.keys, '^&@member=[^&]*(.*)'), parse_cost('-')
  local narrowed_by = keys_of(members.options(list_buckets(keys, cost, true), keys, cost, true))
  return add(add({}, '*', narrowed_by), list.member, narrowed_by)
end

return pool
