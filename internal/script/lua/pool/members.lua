-- Which members of a pool may take a call. Each member is described, for that call, by an option:
--   name, standby  as in the config
--   own            the member's own buckets that the call would draw on. The first own.own are those of configured limits
--   tripped        set if the member is down or held for this call, and so takes only a trial
--
-- A pool may have many members and many tenants. So a run finds the members' buckets once for all
-- the calls that are alike, and an operation works out each member's times once until it books a call there.
-- luacheck: read globals cooldown_per final_verdict key limits list_buckets now parse_cost pool state value_of
-- luacheck: globals last

-- A member that has no room for so long is out of service to the calls that prefer it.
local OUT_OF_SERVICE = 60 * SECOND
local MAX_BREAKERS = 200 -- past so many tripped breakers, any tenant is taken to have one
local members, all = {}, {}

for standby, name in string.gmatch(pool, ',(!?)([^,]+)') do all[#all + 1] = {name = name, standby = standby ~= ''} end

local every_tenant_differs = cooldown_per == 'tenant'
for _, limit in ipairs(limits) do
  every_tenant_differs = every_tenant_differs or limit.per == 'tenant' and (limit.member or limit.kind == 'slots')
end

-- is_member_wide reports whether every call to a member draws on this bucket of the member's.
function members.is_member_wide(bucket)
  return not bucket.keyed or string.sub(bucket.value, -1) == '/'
end

-- tenants_with_breakers returns the set of the tenants that have a tripped breaker of their own, or true for all.
local function tenants_with_breakers()
  local tenants = {}
  local breakers = state.masks and call('ZRANGE', key.line('breakers'), 0, MAX_BREAKERS) or {}
  for _, value in ipairs(breakers) do
    if match(value, '^%a*t&') then tenants[match(value, '[^&]*$')] = true end
  end
  return #breakers > MAX_BREAKERS or tenants
end

-- common_keys returns a call's keys without what makes no difference to the members' own buckets. No tenant is called "*".
local function common_keys(keys, known)
  keys = string.gsub(keys, '&@p%a+=[^&]*', '') -- a pin, a preference or a member to pass over
  local differs = every_tenant_differs or known.tenants == true or known.tenants[value_of(keys, 'tenant')]
  return differs and keys or '&tenant=*' .. string.gsub(keys, '&tenant=[^&]*', '')
end

-- load_own lists each member's own buckets for a call. The result's narrowed_by joins
-- the values, such as a model's name, of those that are not member-wide.
local function load_own(keys, cost, reports)
  local found, is_shared, seen = {narrowed_by = ''}, {}, {}
  for _, bucket in ipairs(list_buckets(keys, cost, reports)) do is_shared[bucket] = true end
  for i, member in ipairs(all) do
    local list, own = list_buckets('&@member=' .. member.name .. keys, cost, reports), {own = 0}
    for position, bucket in ipairs(list) do
      if not is_shared[bucket] then
        own[#own + 1] = bucket
        if position <= list.own then own.own = #own end
        own.tripped = own.tripped or bucket.tripped and bucket.kind ~= RATE_LIMITED
        local value = not members.is_member_wide(bucket) and ':' .. match(bucket.value, '[^/]*$')
        if value and not seen[value] then found.narrowed_by, seen[value] = found.narrowed_by .. value, true end
      end
    end
    found[i], found.any_tripped = own, found.any_tripped or own.tripped
  end
  return found
end

-- own_buckets is load_own, once in a run for all the calls that are alike.
function members.own_buckets(keys, cost, reports)
  last.members = last.members or {tenants = tenants_with_breakers()}
  keys = common_keys(keys, last.members)
  local name = keys .. (reports and ' +' or ' -')
  for unit, n in pairs(cost) do name = name .. (n > 0 and ' ' or ' no ') .. unit end
  last.members[name] = last.members[name] or load_own(keys, cost, reports)
  return last.members[name]
end

-- options returns an option for each member, given their own buckets.
function members.options(own_buckets)
  local options = {}
  for i, member in ipairs(all) do
    options[i] = {name = member.name, standby = member.standby, own = own_buckets[i], tripped = own_buckets[i].tripped}
  end
  return options
end

local function child(parent, index)
  parent[index] = parent[index] or {}
  return parent[index]
end

-- forget_times comes before a call is booked at a member.
function members.forget_times(option)
  child(last, 'member_times')[option.name] = nil
end

-- time_at returns when a member has room for a call after calls_ahead equal ones, whether
-- that time is a guess, and the bucket that binds. With only_wide it looks at the member-wide buckets alone.
function members.time_at(option, cost, calls_ahead, only_wide)
  local known = child(child(child(child(last, 'member_times'), option.name), option.own), cost)
  local index = only_wide and -1 - calls_ahead or calls_ahead
  if known[index] then return unpack(known[index]) end
  local at, guess, binding = now, false, nil
  for _, bucket in ipairs(option.own) do
    if not only_wide or members.is_member_wide(bucket) then
      local n = cost[bucket.limit.unit] or 0
      local time, unsure = bucket.algorithm.earliest(bucket, n, min(calls_ahead * n, 1e15))
      guess = guess or unsure
      if time > at then at, binding = time, bucket end
    end
  end
  known[index] = {at, guess or false, binding}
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
-- is_paused is set for a call whose tenant is paused.
function members.eligible(options, keys, cost, is_paused)
  for _, option in ipairs(options) do
    option.own.paused = is_paused
    option.refusal = {final_verdict(option.own, cost)}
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
  local options = members.eligible(members.options(members.own_buckets(keys, cost, true)), keys, cost)
  return filter(options, function(option) return not option.tripped end)[1] ~= nil
end

return members
