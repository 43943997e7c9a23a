-- Which members of a pool may take a call. Each member is described, for that call, by an option:
--   name, standby  as in the config
--   tripped        set if the member is down or held for this call, and so takes only a trial
--   like           the member's own buckets for this call, or for one that is like it; see members.own
--
-- A pool may have many members, tenants and models. So a run lists all members' buckets once for the calls that are alike,
-- and an operation works out each member's times once until it books a call there.
-- luacheck: read globals cooldown_per final_verdict head key limits list_buckets now parse_cost pool state strict value_of
-- luacheck: globals last

-- A member that has no room for so long is out of service to the calls that prefer it.
local OUT_OF_SERVICE = 60 * SECOND
local NO_REFUSAL = {}
local MAX_BREAKERS = 200 -- past so many tripped breakers, any tenant is taken to have one
local members, all = {loads = 0}, {} -- loads counts the times that this run has listed all members' buckets
local bookings = {} -- member -> how many calls this run has booked there

for standby, name in string.gmatch(pool, ',(!?)([^,]+)') do all[#all + 1] = {name = name, standby = standby ~= ''} end

local function is_per_tenant(per) return string.find(',' .. per .. ',', ',tenant[,:]') end
local function is_compound(per) return string.find(per, '[,:]') end

local every_tenant_differs, values_differ = is_per_tenant(cooldown_per), strict or head.has_rules or is_compound(cooldown_per)
for _, limit in ipairs(limits) do
  local is_members = limit.member or limit.kind == 'slots'
  every_tenant_differs = every_tenant_differs or is_members and is_per_tenant(limit.per)
  local lists_values = limit.member and string.find(limit.extra, '=', 1, true)
  values_differ = values_differ or lists_values or is_members and is_compound(limit.per)
end

-- is_member_wide reports whether every call to a member draws on this bucket of the member's.
local function is_member_wide(bucket)
  return not bucket.keyed or string.sub(bucket.value, -1) == '/'
end

-- read_breakers returns whether any breaker is tripped, and the set of the tenants that have one of their own, or true for all.
local function read_breakers()
  local tenants = {}
  local breakers = state.masks and call('ZRANGE', key.line('breakers'), 0, MAX_BREAKERS) or {}
  for _, value in ipairs(breakers) do
    if match(value, '^%a*t&') then tenants[match(value, '[^&]*$')] = true end
  end
  return {any_breaker = breakers[1] ~= nil, tenants = #breakers > MAX_BREAKERS or tenants}
end

-- common_keys returns a call's keys without what makes no difference to the members' own buckets. No tenant is called "*".
local function common_keys(keys, known)
  keys = string.gsub(keys, '&@p%a+=[^&]*', '') -- a pin, a preference or a member to pass over
  local differs = every_tenant_differs or known.tenants == true or known.tenants[value_of(keys, 'tenant')]
  return differs and keys or '&tenant=*' .. string.gsub(keys, '&tenant=[^&]*', '')
end

-- load_own lists one member's own buckets for some calls. The first own.own are those of configured limits.
-- own.wide has those that are member-wide, and own.narrow the others.
local function load_own(calls, index)
  if not calls.is_shared then
    calls.is_shared = {}
    for _, bucket in ipairs(list_buckets(calls.keys, calls.cost, calls.reports)) do calls.is_shared[bucket] = true end
  end
  local list = list_buckets('&@member=' .. all[index].name .. calls.keys, calls.cost, calls.reports)
  local own = {own = 0, wide = {}, narrow = {}}
  for position, bucket in ipairs(list) do
    if not calls.is_shared[bucket] then
      own[#own + 1] = bucket
      table.insert(is_member_wide(bucket) and own.wide or own.narrow, bucket)
      if position <= list.own then own.own = #own end
      own.tripped = own.tripped or bucket.tripped and bucket.kind ~= RATE_LIMITED
    end
  end
  calls[index] = own
  return own
end

-- load_all lists every member's own buckets for some calls.
local function load_all(calls)
  local seen = {}
  calls.like, calls.narrowed_by, members.loads = calls, '', members.loads + 1
  for index = 1, #all do
    local own = load_own(calls, index)
    calls.any_tripped = calls.any_tripped or own.tripped
    for _, bucket in ipairs(own.narrow) do
      local value = ':' .. match(bucket.value, '[^/]*$') .. (bucket.limit.routes or '')
      if not seen[value] then calls.narrowed_by, seen[value] = calls.narrowed_by .. value, true end
    end
  end
end

-- follow makes some calls like others that differ only in the values of their keys.
local function follow(calls, like)
  local values = {}
  for name, value in string.gmatch(like.keys, '&([^=]+)=([^&]*)') do values[':' .. value] = ':' .. value_of(calls.keys, name) end
  calls.like, calls.narrowed_by = like, string.gsub(like.narrowed_by, ':[^:]*', values)
end

-- calls_like returns what a run knows of the calls with some keys and units:
--   [INDEX]      a member's own buckets, once they have been needed
--   narrowed_by  the values, such as a model's name, of those that are not member-wide
--   like         calls for which every member's buckets have been listed. Their member-wide buckets and their capacities
--                are these calls' too. They are these calls themselves if a breaker or a rule may tell values apart
function members.calls_like(keys, cost, reports)
  last.members = last.members or read_breakers()
  local known, units = last.members, reports and ' +' or ' -'
  for unit, n in pairs(cost) do units = units .. (n > 0 and ' ' or ' no ') .. unit end
  keys = common_keys(keys, known)
  if known[keys .. units] then return known[keys .. units] end
  local calls = {keys = keys, cost = cost, reports = reports}
  local shape = 'like ' .. string.gsub(keys, '=[^&]*', '') .. value_of(keys, '@route') .. units
  if known[shape] and not values_differ and not known.any_breaker then follow(calls, known[shape]) else load_all(calls) end
  known[keys .. units], known[shape] = calls, calls.like
  return calls
end

-- own returns the member's own buckets that an option's call would draw on.
function members.own(option)
  return option.calls_like[option.index] or load_own(option.calls_like, option.index)
end

-- options returns an option for each member, for some calls.
function members.options(calls)
  local options = {}
  for i, member in ipairs(all) do
    options[i] = {
      name = member.name, standby = member.standby, index = i, calls_like = calls, like = calls.like[i],
      tripped = calls.like[i].tripped, refusal = NO_REFUSAL, calls = 0, at = 0, guess = false, rank = 0,
    }
  end
  return options
end

-- known_times returns what this operation has worked out of the times of some of a member's buckets, for a cost.
local function known_times(buckets, booked, cost)
  if buckets.operation ~= last.operation or buckets.booked ~= booked then
    buckets.times, buckets.operation, buckets.booked = {}, last.operation, booked
  end
  buckets.times[cost] = buckets.times[cost] or {}
  return buckets.times[cost]
end

-- forget_times comes before a call is booked at a member.
function members.forget_times(option)
  bookings[option.name] = (bookings[option.name] or 0) + 1
end

-- time_at returns when a member has room for a call after calls_ahead equal ones, whether
-- that time is a guess, and the bucket that binds. part is 'wide' or 'narrow' to look at those buckets alone.
function members.time_at(option, cost, calls_ahead, part)
  local buckets = part == 'wide' and option.like.wide or part and members.own(option)[part] or members.own(option)
  local known = known_times(buckets, bookings[option.name], cost)
  local found = known[calls_ahead]
  if found then return found[1], found[2], found[3] end
  local at, guess, binding = now, false, nil
  for i = 1, #buckets do
    local bucket = buckets[i]
    local n = cost[bucket.limit.unit] or 0
    local time, unsure = bucket.algorithm.earliest(bucket, n, min(calls_ahead * n, 1e15))
    guess = guess or unsure
    if time > at then at, binding = time, bucket end
  end
  known[calls_ahead] = {at, guess or false, binding}
  return at, guess, binding
end

local function filter(options, test)
  local kept = {}
  for i = 1, #options do
    if test(options[i]) then kept[#kept + 1] = options[i] end
  end
  return kept
end

-- on_duty leaves out the standbys, unless every other member is tripped.
local function on_duty(options)
  if not string.find(pool, '!', 1, true) then return options end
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
-- is_paused is set for a call whose tenant is paused.
function members.eligible(options, keys, cost, is_paused)
  for _, option in ipairs(options) do
    option.like.paused = is_paused
    local verdict, time, bucket = final_verdict(option.like, cost)
    option.refusal = verdict and {verdict, time, bucket} or NO_REFUSAL
  end
  local open = on_duty(filter(options, function(option) return option.refusal[1] ~= SPENT end))
  local pin, names = value_of(keys, '@pin'), value_of(keys, '@prefer')
  -- A pin to a member that the pool does not have is ignored here. The task's worker refuses it.
  local pinned = filter(options, function(option) return option.name == pin end)
  if pinned[1] then options = pinned end
  local able = on_duty(filter(options, function(option) return not option.refusal[1] end))
  if not able[1] then return able, false, refusal(options) end
  -- A call that is to pass over a member may have that one only if no other is in service.
  local passed_over = value_of(keys, '@pass')
  local others = passed_over ~= '' and filter(able, function(option) return option.name ~= passed_over and not option.tripped end)
  if others and others[1] then able = others end
  if names ~= '' and not pinned[1] then able = preferred(able, names, cost) end
  local restricted = #able < #open or able[1].standby and not open[#open].standby
  return able, restricted and open
end

-- any_untripped reports whether a call with these keys could go to some member that is not tripped.
function members.any_untripped(keys)
  local cost = parse_cost('-')
  keys = match(keys, '^&@member=[^&]*(.*)') or keys
  local options = members.eligible(members.options(members.calls_like(keys, cost, true)), keys, cost)
  return filter(options, function(option) return not option.tripped end)[1] ~= nil
end

return members
