-- Which members of a pool may take a call. Each member is described, for that call, by an option:
--   name, standby  as in the config
--   list           the buckets that the call would draw on at that member
--   own            those of them that are the member's own
--   tripped        set if the member is down or held for this call, and so takes only a trial
-- luacheck: read globals list_buckets final_verdict now parse_cost pool value_of

-- A member that has no room for so long is out of service to the calls that prefer it.
local OUT_OF_SERVICE = 60 * SECOND
local members, all = {}, {}

for standby, name in string.gmatch(pool, ',(!?)([^,]+)') do all[#all + 1] = {name = name, standby = standby ~= ''} end

-- is_member_wide reports whether every call to a member draws on this bucket of the member's.
function members.is_member_wide(bucket)
  return not bucket.keyed or string.sub(bucket.value, -1) == '/'
end

-- options returns an option for every member. shared is the call's list of buckets with no member.
function members.options(shared, keys, cost, reports)
  local options, is_shared = {}, {}
  for _, bucket in ipairs(shared) do is_shared[bucket] = true end
  for i, member in ipairs(all) do
    local list = list_buckets('&@member=' .. member.name .. keys, cost, reports)
    local option = {name = member.name, standby = member.standby, list = list, own = {}}
    for _, bucket in ipairs(list) do
      if not is_shared[bucket] then
        option.own[#option.own + 1] = bucket
        option.tripped = option.tripped or bucket.tripped and bucket.kind ~= RATE_LIMITED
      end
    end
    options[i] = option
  end
  return options
end

-- time_at returns when a member has room for a call after calls_ahead equal ones, whether
-- that time is a guess, and the bucket that binds. With only_wide it looks at the member-wide buckets alone.
function members.time_at(option, cost, calls_ahead, only_wide)
  local at, guess, binding = now, false, nil
  for _, bucket in ipairs(option.own) do
    if not only_wide or members.is_member_wide(bucket) then
      local n = cost[bucket.limit.unit] or 0
      local time, unsure = bucket.algorithm.earliest(bucket, n, min(calls_ahead * n, 1e15))
      guess = guess or unsure
      if time > at then at, binding = time, bucket end
    end
  end
  return at, guess, binding
end

local function filter(options, test)
  local kept = {}
  for _, option in ipairs(options) do
    if test(option) then kept[#kept + 1] = option end
  end
  return kept
end

-- on_duty leaves out the standbys, unless every other member is tripped.
local function on_duty(options)
  local others = filter(options, function(option) return not option.standby end)
  return filter(others, function(option) return not option.tripped end)[1] and others or options
end

-- preferred narrows the options to the first member that is in service: among the members that a call
-- prefers, in their order, and then among the rest. It also keeps the preferred members
-- before that one, so that they get their trials.
local function preferred(options, names, cost)
  local function in_service(option)
    return not option.tripped and members.time_at(option, cost, 0) < now + OUT_OF_SERVICE
  end
  local kept = {}
  for name in string.gmatch(names, '[^,]+') do
    local option = filter(options, function(other) return other.name == name end)[1]
    if option then kept[#kept + 1] = option end
    if option and in_service(option) then return kept end
  end
  local other = filter(options, in_service)[1]
  if not other then return options end
  kept[#kept + 1] = other
  return kept
end

-- refusal picks the final verdict for a call that every member refuses. That is the verdict of the member
-- which is spent for the shortest time or, if the call is too large for all, of the largest member.
local function refusal(options)
  local best
  for _, option in ipairs(options) do
    local verdict, time, bucket = unpack(option.refusal)
    local nearer = best and (time < best[2] or time == best[2] and bucket.burst > best[3].burst)
    if not best or verdict > best[1] or verdict == best[1] and nearer then best = option.refusal end
  end
  return best
end

-- eligible narrows the options to the members that a call may have. If the call is restricted, as by a pin,
-- the second result has the options that an unrestricted call would have. If the call may have
-- no member, the third result has the three values of its final verdict.
function members.eligible(options, keys, cost)
  for _, option in ipairs(options) do option.refusal = {final_verdict(option.list, cost)} end
  local open = on_duty(filter(options, function(option) return option.refusal[1] ~= SPENT end))
  local pin, names = value_of(keys, '@pin'), value_of(keys, '@prefer')
  -- A pin to a member that the pool does not have is ignored here. The task's worker refuses it.
  local pinned = filter(options, function(option) return option.name == pin end)
  if pinned[1] then options = pinned end
  local able = on_duty(filter(options, function(option) return not option.refusal[1] end))
  if not able[1] then return able, false, refusal(options) end
  if names ~= '' and not pinned[1] then able = preferred(able, names, cost) end
  local restricted = #able < #open or able[1].standby and not open[#open].standby
  return able, restricted and open
end

-- any_untripped reports whether a call with these keys could go to some member that is not tripped.
function members.any_untripped(keys)
  local cost = parse_cost('-')
  keys = match(keys, '^&@member=[^&]*(.*)') or keys
  local options = members.eligible(members.options(list_buckets(keys, cost, true), keys, cost, true), keys, cost)
  return filter(options, function(option) return not option.tripped end)[1] ~= nil
end

return members
