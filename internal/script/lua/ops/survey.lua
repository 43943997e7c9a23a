-- The state of the line, at a cost that does not depend on its length.
-- luacheck: read globals get_bucket buckets_for key label limits now parse_cost paused state

local places = use('places')
local SAMPLE, LISTED = 48, 20   -- how many lanes are looked at, and how many buckets are named

local function average_cost()
  local cost, totals = {requests = 1, [SLOTS] = 1}, call('HGETALL', key.line('totals'))
  for i = 1, #totals, 2 do
    cost[totals[i]] = max(math.ceil(totals[i + 1] / places.size), totals[i] == 'requests' and 1 or 0)
  end
  return cost
end

-- demands sums what the oldest lanes ask of each bucket. It also returns the share of the line that is in them.
local function demands(busiest)
  local lanes, list, of, sampled = use('lanes'), {}, {}, 0
  local function add(bucket, length, n)
    local is_one_workers = bucket.limit.per == 'worker' and not bucket.tripped
    if n == 0 or is_one_workers or bucket.limit.kind == 'pool' and not bucket.options then return end
    local d = of[bucket.id] or {bucket = bucket, waiting = 0, units = 0, lanes = 0}
    if not of[bucket.id] then of[bucket.id], list[#list + 1] = d, d end
    d.waiting, d.units, d.lanes = d.waiting + length, d.units + length * n, d.lanes + 1
  end
  local names = call('ZRANGE', key.line('oldest'), 0, SAMPLE - 1)
  for _, name in ipairs(names) do
    local lane = places.lane(name)
    local length, first = lanes.length(lane), lanes.at(lane, 0)
    local cost = first and parse_cost(first.cost) or average_cost()
    sampled = sampled + length
    for _, bucket in ipairs(buckets_for(lane.keys, cost, true)) do add(bucket, max(length, 1), cost[bucket.limit.unit] or 0) end
  end
  for _, limit in ipairs(limits) do
    local bucket = limit.per == 'tenant' and not limit.member and busiest and get_bucket(limit, busiest)
    if bucket and not of[bucket.id] then add(bucket, 1, average_cost()[limit.unit] or 0) end
  end
  return list, #names == SAMPLE and min(sampled / places.size, 1) or 1
end

-- binds lists the buckets that waiters will wait for, the slowest first.
local function binds(busiest)
  local found, list, share = {}, demands(busiest)
  for _, d in ipairs(list) do
    local bucket, waiting, n = d.bucket, d.waiting, math.ceil(d.units / d.waiting)
    local per, value = bucket.keyed and match(bucket.limit.per, '^[^:]*') or '', bucket.keyed and bucket.value or ''
    local account = use('feedback').tenant_of(value) or bucket.tripped and match(value, '^%a*t&.-([^&]*)$')
    if account == '' then account = nil end
    if account then per, value = 'tenant', account end
    if not bucket.keyed then
      waiting, n = places.size, average_cost()[bucket.limit.unit] or n
    elseif per == 'tenant' then
      waiting = tonumber(call('ZSCORE', key.line('tenants'), value) or 1)
    elseif d.lanes > 1 then
      waiting = math.ceil(waiting / max(share, 1e-9))
    end
    local last = bucket.algorithm.earliest(bucket, n, min((waiting - 1) * n, 1e15))
    local first = bucket.algorithm.earliest(bucket, n, 0)
    if last > now then
      found[#found + 1] = {
        limit = label(bucket), per = per, value = value, waiting = waiting, cost = n,
        drain = min(last - now, NEVER), next = min(max(first - now, 0), NEVER),
      }
    end
  end
  table.sort(found, function(a, b) return a.drain > b.drain end)
  for i = #found, LISTED + 1, -1 do
    if found[i].per ~= '' then table.remove(found, i) end
  end
  return found
end

return function()
  local legacy = call('HLEN', key.limits('places'))
  if places.size == 0 then return {waiting = legacy} end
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
  }
end
