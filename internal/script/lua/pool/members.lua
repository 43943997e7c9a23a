-- Which members of a pool may take a call. Each is given as an option:
--   name, standby  the member's
--   list           what the call would draw on there, and `own` the part that is the member's
--   out            set if the member is down or held for this call, and so takes only a trial
-- luacheck: read globals list_buckets final_verdict now parse_cost pool value_of

-- A member that has no room for so long is out of service to the calls that prefer it.
local OUT_OF_SERVICE = 60 * SECOND
local members, all = {}, {}

for standby, name in string.gmatch(pool, ',(!?)([^,]+)') do all[#all + 1] = {name = name, standby = standby ~= ''} end

-- is_wide reports whether one of a member's buckets is the same for all its calls.
function members.is_wide(bucket)
  return not bucket.keyed or string.sub(bucket.value, -1) == '/'
end

-- options returns one for every member. shared is the call's list with no member.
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

-- time_at returns when a member has room for a call after so many like it, whether
-- that is a guess, and the bucket that binds.
function members.time_at(option, cost, calls_ahead, only_wide)
  local at, guess, binding = now, false, nil
  for _, bucket in ipairs(option.own) do
    if not only_wide or members.is_wide(bucket) then
      local n = cost[bucket.limit.unit] or 0
      local time, unsure = bucket.algorithm.earliest(bucket, n, min(calls_ahead * n, 1e15))
      guess = guess or unsure
      if time > at then at, binding = time, bucket end
    end
  end
  return at, guess, binding
end

local function those(options, test)
  local kept = {}
  for _, option in ipairs(options) do
    if test(option) then kept[#kept + 1] = option end
  end
  return kept
end

-- on_duty leaves out the standbys, unless every other member is out.
local function on_duty(options)
  local others = those(options, function(option) return not option.standby end)
  return those(others, function(option) return not option.tripped end)[1] and others or options
end

-- preferred keeps the first member that is in service, of those that a call names and then
-- of the rest. It also keeps the named ones before it, which get their trials that way.
local function preferred(options, names, cost)
  local function in_service(option)
    return not option.tripped and members.time_at(option, cost, 0) < now + OUT_OF_SERVICE
  end
  local kept = {}
  for name in string.gmatch(names, '[^,]+') do
    local option = those(options, function(option) return option.name == name end)[1]
    if option then kept[#kept + 1] = option end
    if option and in_service(option) then return kept end
  end
  local other = those(options, in_service)[1]
  if not other then return options end
  kept[#kept + 1] = other
  return kept
end

-- refusal is why no member can take a call: the one that is spent for the least time, or else the largest.
local function refusal(options)
  local best
  for _, option in ipairs(options) do
    local verdict, time, bucket = unpack(option.refusal)
    local nearer = best and (time < best[2] or time == best[2] and bucket.burst > best[3].burst)
    if not best or verdict > best[1] or verdict == best[1] and nearer then best = option.refusal end
  end
  return best
end

-- eligible returns the options of a call and, if another call could have more, that one's.
-- With none, the third result is as from hopeless.
function members.eligible(options, keys, cost)
  for _, option in ipairs(options) do option.refusal = {final_verdict(option.list, cost)} end
  local open = on_duty(those(options, function(option) return option.refusal[1] ~= SPENT end))
  local pin, names = value_of(keys, '@pin'), value_of(keys, '@prefer')
  -- A pin to a member that the pool does not have is for its worker to refuse.
  local pinned = those(options, function(option) return option.name == pin end)
  if pinned[1] then options = pinned end
  local able = on_duty(those(options, function(option) return not option.refusal[1] end))
  if not able[1] then return able, false, refusal(options) end
  if names ~= '' and not pinned[1] then able = preferred(able, names, cost) end
  local restricted = #able < #open or able[1].standby and not open[#open].standby
  return able, restricted and open
end

-- any_in reports whether a call with these keys, but for its member, has one that is not out.
function members.any_in(keys)
  local cost = parse_cost('-')
  keys = match(keys, '^&@member=[^&]*(.*)') or keys
  local options = members.eligible(members.options(list_buckets(keys, cost, true), keys, cost, true), keys, cost)
  return those(options, function(option) return not option.tripped end)[1] ~= nil
end

return members
