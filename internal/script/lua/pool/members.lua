-- Which members of a pool may take a call. Each is given as an option:
--   name, standby  the member's
--   list           what the call would draw on there, and `own` the part that is the member's
--   out            set if the member is down or held for this call, and so takes only a trial
-- luacheck: read globals draws_on hopeless now parse_cost pool SPENT value_of

-- A member that has no room for so long is out of service to the calls that prefer it.
local OUT_OF_SERVICE = 60 * SECOND
local members, all = {}, {}

for standby, name in string.gmatch(pool, ',(!?)([^,]+)') do all[#all + 1] = {name = name, standby = standby ~= ''} end

-- is_wide reports whether one of a member's buckets is the same for all its calls.
function members.is_wide(b)
  return not b.keyed or string.sub(b.value, -1) == '/'
end

-- options returns one for every member. shared is the call's list with no member.
function members.options(shared, keys, cost, paced)
  local options, is_shared = {}, {}
  for _, b in ipairs(shared) do is_shared[b] = true end
  for i, member in ipairs(all) do
    local list = draws_on('&@member=' .. member.name .. keys, cost, paced)
    local o = {name = member.name, standby = member.standby, list = list, own = {}}
    for _, b in ipairs(list) do
      if not is_shared[b] then
        o.own[#o.own + 1] = b
        o.out = o.out or b.closed and b.kind ~= 'pace'
      end
    end
    options[i] = o
  end
  return options
end

-- time_at returns when a member has room for a call after so many like it, whether
-- that is a guess, and the bucket that binds.
function members.time_at(o, cost, calls_ahead, only_wide)
  local at, guess, binding = now, false, nil
  for _, b in ipairs(o.own) do
    if not only_wide or members.is_wide(b) then
      local n = cost[b.limit.unit] or 0
      local time, unsure = b.algorithm.earliest(b, n, min(calls_ahead * n, 1e15))
      guess = guess or unsure
      if time > at then at, binding = time, b end
    end
  end
  return at, guess, binding
end

local function those(options, test)
  local kept = {}
  for _, o in ipairs(options) do
    if test(o) then kept[#kept + 1] = o end
  end
  return kept
end

-- on_duty leaves out the standbys, unless every other member is out.
local function on_duty(options)
  local others = those(options, function(o) return not o.standby end)
  return those(others, function(o) return not o.out end)[1] and others or options
end

-- preferred keeps the first member that is in service, of those that a call names and then
-- of the rest. It also keeps the named ones before it, which get their trials that way.
local function preferred(options, names, cost)
  local function in_service(o)
    return not o.out and members.time_at(o, cost, 0) < now + OUT_OF_SERVICE
  end
  local kept = {}
  for name in string.gmatch(names, '[^,]+') do
    local o = those(options, function(o) return o.name == name end)[1]
    if o then kept[#kept + 1] = o end
    if o and in_service(o) then return kept end
  end
  local other = those(options, in_service)[1]
  if not other then return options end
  kept[#kept + 1] = other
  return kept
end

-- refusal is why no member can take a call: the one that is spent for the least time, or else the largest.
local function refusal(options)
  local best
  for _, o in ipairs(options) do
    local verdict, time, b = unpack(o.refusal)
    local nearer = best and (time < best[2] or time == best[2] and b.burst > best[3].burst)
    if not best or verdict > best[1] or verdict == best[1] and nearer then best = o.refusal end
  end
  return best
end

-- eligible returns the options of a call and, if another call could have more, that one's.
-- With none, the third result is as from hopeless.
function members.eligible(options, keys, cost)
  for _, o in ipairs(options) do o.refusal = {hopeless(o.list, cost)} end
  local open = on_duty(those(options, function(o) return o.refusal[1] ~= SPENT end))
  local pin, names = value_of(keys, '@pin'), value_of(keys, '@prefer')
  -- A pin to a member that the pool does not have is for its worker to refuse.
  local pinned = those(options, function(o) return o.name == pin end)
  if pinned[1] then options = pinned end
  local able = on_duty(those(options, function(o) return not o.refusal[1] end))
  if not able[1] then return able, false, refusal(options) end
  if names ~= '' and not pinned[1] then able = preferred(able, names, cost) end
  local restricted = #able < #open or able[1].standby and not open[#open].standby
  return able, restricted and open
end

-- any_in reports whether a call with these keys, but for its member, has one that is not out.
function members.any_in(keys)
  local cost = parse_cost('-')
  keys = match(keys, '^&@member=[^&]*(.*)') or keys
  local options = members.eligible(members.options(draws_on(keys, cost, true), keys, cost, true), keys, cost)
  return those(options, function(o) return not o.out end)[1] ~= nil
end

return members
