-- The state of the line, at a cost that does not depend on its length.
-- luacheck: read globals get_bucket buckets_for key label limits now parse_cost paused state

local places = use('places')
local OLDEST, NEWEST = 32, 16    -- how many lanes are looked at, from each end of the line
local LISTED, COUNTED = 20, 1000 -- how many keyed buckets are named, and how many parked lanes are counted
local ASIDE = 50                 -- how many of the waiters that are due next are looked at

local function average_cost()
  local cost, totals = {requests = 1, [SLOTS] = 1}, call('HGETALL', key.line('totals'))
  for i = 1, #totals, 2 do
    cost[totals[i]] = max(math.ceil(totals[i + 1] / places.size), totals[i] == 'requests' and 1 or 0)
  end
  return cost
end

local function end_lanes()
  local names, count = call('ZRANGE', key.line('oldest'), 0, OLDEST - 1), call('ZCARD', key.line('oldest'))
  for _, name in ipairs(call('ZRANGE', key.line('oldest'), max(count - NEWEST, OLDEST), -1)) do names[#names + 1] = name end
  return names
end

-- demands sums what the lanes at the line's ends ask of each bucket. A lane that is held up asks nothing of its keyed buckets.
local function demands(busiest)
  local lanes, causes, list, of = use('lanes'), use('causes'), {}, {}
  local function add(bucket, length, n, lane)
    local is_one_workers = bucket.limit.per == 'worker' and not bucket.tripped
    if n == 0 or is_one_workers or bucket.limit.kind == 'pool' and not bucket.options then return end
    local d = of[bucket.id] or {bucket = bucket, waiting = 0, units = 0, elsewhere = 0}
    if not of[bucket.id] then of[bucket.id], list[#list + 1] = d, d end
    d.waiting, d.units = d.waiting + length, d.units + length * n
    if bucket.keyed and lane and select(2, use('parking').spot_of(lane)) ~= bucket.id then d.elsewhere = d.elsewhere + length end
  end
  for _, name in ipairs(end_lanes()) do
    local lane = places.lane(name)
    local length, first = lanes.length(lane), lanes.at(lane, 0)
    local cost = first and parse_cost(first.cost) or average_cost()
    local buckets = buckets_for(lane.keys, cost, true)
    local is_held_up = causes.of(buckets, cost)
    for _, bucket in ipairs(buckets) do
      if not (is_held_up and bucket.parks) then add(bucket, max(length, 1), cost[bucket.limit.unit] or 0, lane) end
    end
  end
  for _, limit in ipairs(limits) do
    local bucket = limit.per == 'tenant' and not limit.member and busiest and get_bucket(limit, busiest)
    local is_new = bucket and not of[bucket.id] and not causes.of({bucket, own = 1}, average_cost())
    if is_new then add(bucket, 1, average_cost()[limit.unit] or 0) end
  end
  return list
end

local lanes_left = COUNTED

-- waiters_of counts those who wait for a demand's bucket. For a key other than the tenant, that
-- is the waiters who are parked behind the bucket, and those of the other lanes that have been looked at.
local function waiters_of(d, per, value)
  if not d.bucket.keyed then return places.size end
  if per == 'tenant' then return tonumber(call('ZSCORE', key.line('tenants'), value) or 1) end
  local parked, counted = use('parking').count_behind(d.bucket.id, max(lanes_left, 1))
  lanes_left = lanes_left - counted
  return max(parked + d.elsewhere, d.waiting)
end

-- bind_of describes a demand's bucket if some of its waiters will wait for it, and else returns nil.
local function bind_of(d)
  local bucket, unit = d.bucket, d.bucket.limit.unit
  local per, value = use('causes').subject(bucket)
  local waiting, n = waiters_of(d, per, value), math.ceil(d.units / d.waiting)
  if not bucket.keyed then n = average_cost()[unit] or n end
  local last = bucket.algorithm.earliest(bucket, n, min((waiting - 1) * n, 1e15))
  local first = bucket.algorithm.earliest(bucket, n, 0)
  return last > now and {
    limit = label(bucket), per = per, value = value, waiting = waiting, cost = n,
    drain = min(last - now, NEVER), next = min(max(first - now, 0), NEVER),
    guess = unit == SLOTS and use('pace').slots_are_unknown(),
    unspent = unit == MONEY and max(bucket.algorithm.level(bucket) + use('unsettled').reserved(bucket), 0),
  } or nil
end

-- binds lists the buckets that waiters will wait for, the slowest first.
local function binds(busiest)
  local found = {}
  for _, d in ipairs(demands(busiest)) do
    local bind = bind_of(d)
    if bind then found[#found + 1] = bind end
  end
  table.sort(found, function(a, b) return a.drain > b.drain end)
  for i = #found, LISTED + 1, -1 do
    if found[i].per ~= '' then table.remove(found, i) end
  end
  return found
end

-- aside lists the histories of the next waiters that have been set aside after a bad reply.
local function aside()
  local found = {}
  for _, name in ipairs(call('ZRANGE', places.DUE, 0, ASIDE - 1)) do
    local place = places.read(name)
    if place and place.aside and place.history ~= '-' then found[#found + 1] = {history = place.history} end
  end
  return found
end

return function()
  local legacy = call('HLEN', key.limits('places'))
  if places.size == 0 then return {waiting = legacy} end
  if state.masks then use('scopes').see_as_pullers() end
  local oldest = call('ZRANGE', key.line('oldest'), 0, 0, 'WITHSCORES')
  local busiest, tenants = call('ZREVRANGE', key.line('tenants'), 0, 9, 'WITHSCORES'), {}
  for i = 1, #busiest, 2 do tenants[#tenants + 1] = {tenant = busiest[i], waiting = tonumber(busiest[i + 1])} end

  local unserved, crowded, classes = true, true, {}
  for i, class in ipairs(use('classes').all) do
    unserved, crowded = unserved and now - class.asked_at > UNSERVED_AFTER, crowded and class.live_until <= now
    classes[i] = {name = class.name, waiting = class.waiters}
  end
  local found = binds(busiest[1])
  return {
    waiting = places.size + legacy, oldest = oldest[2] and max(now - oldest[2], 0), drain = found[1] and found[1].drain,
    binding = paused and BINDS_PAUSE or state.binding, busiest = tenants, tenants = call('ZCARD', key.line('tenants')),
    unserved = unserved, crowded = crowded, binds = found, classes = classes, gap = floor(use('pace').gap() or 0),
    aside = aside(), any_parked = use('parking').any_lane_is_parked(),
  }
end
