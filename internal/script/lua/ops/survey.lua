-- The state of the line, at a cost that does not depend on its length.
-- luacheck: read globals bucket buckets_for key label limits now parse_cost paused state

local places = use('places')
local ASKED_WITHIN = 5 * SECOND -- a puller with no room still comes every second
local SAMPLE, LISTED = 48, 20   -- how many lanes are looked at, and how many buckets are named

local function average_cost()
  local cost, totals = {requests = 1, ['~'] = 1}, call('HGETALL', key.line('totals'))
  for i = 1, #totals, 2 do
    cost[totals[i]] = max(math.ceil(totals[i + 1] / places.size), totals[i] == 'requests' and 1 or 0)
  end
  return cost
end

-- demands sums what the oldest lanes ask of each bucket. It also returns the share of the line that is in them.
local function demands(busiest)
  local lanes, list, of, sampled = use('lanes'), {}, {}, 0
  local function add(b, length, n)
    if n == 0 or b.limit.per == 'worker' and not b.closed or b.limit.kind == 'pool' and not b.options then return end
    local d = of[b.id] or {bucket = b, waiting = 0, units = 0, lanes = 0}
    if not of[b.id] then of[b.id], list[#list + 1] = d, d end
    d.waiting, d.units, d.lanes = d.waiting + length, d.units + length * n, d.lanes + 1
  end
  local names = call('ZRANGE', key.line('oldest'), 0, SAMPLE - 1)
  for _, name in ipairs(names) do
    local lane = places.lane(name)
    local length, first = lanes.length(lane), lanes.at(lane, 0)
    local cost = first and parse_cost(first.cost) or average_cost()
    sampled = sampled + length
    for _, b in ipairs(buckets_for(lane.keys, cost, true)) do add(b, max(length, 1), cost[b.limit.unit] or 0) end
  end
  for _, l in ipairs(limits) do
    local b = l.per == 'tenant' and not l.member and busiest and bucket(l, busiest)
    if b and not of[b.id] then add(b, 1, average_cost()[l.unit] or 0) end
  end
  return list, #names == SAMPLE and min(sampled / places.size, 1) or 1
end

-- binds lists the buckets that waiters will wait for, the slowest first.
local function binds(busiest)
  local found, list, share = {}, demands(busiest)
  for _, d in ipairs(list) do
    local b, waiting, n = d.bucket, d.waiting, math.ceil(d.units / d.waiting)
    if not b.keyed then
      waiting, n = places.size, average_cost()[b.limit.unit] or n
    elseif b.limit.per == 'tenant' then
      waiting = tonumber(call('ZSCORE', key.line('tenants'), b.value) or 1)
    elseif d.lanes > 1 then
      waiting = math.ceil(waiting / max(share, 1e-9))
    end
    local last = b.algorithm.earliest(b, n, min((waiting - 1) * n, 1e15))
    local first = b.algorithm.earliest(b, n, 0)
    if last > now then
      found[#found + 1] = {
        limit = label(b), per = b.keyed and b.limit.per or '', value = b.keyed and b.value or '', waiting = waiting, cost = n,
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
  for i, c in ipairs(use('classes').all) do
    unserved, crowded = unserved and now - c.seen > ASKED_WITHIN, crowded and c.live <= now
    classes[i] = {name = c.name, waiting = c.waiters}
  end
  local found = binds(busiest[1])
  return {
    waiting = places.size + legacy, oldest = oldest[2] and max(now - oldest[2], 0), drain = found[1] and found[1].drain,
    binding = paused and '@paused' or state.binding, busiest = tenants, tenants = call('ZCARD', key.line('tenants')),
    unserved = unserved, crowded = crowded, binds = found, classes = classes, gap = floor(use('pace').gap() or 0),
  }
end
