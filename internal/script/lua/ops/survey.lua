-- The state of the line, at a cost that does not depend on its length.
-- luacheck: read globals bucket buckets_for key limits now paused state

local places, pace = use('places'), use('pace')
local ASKED_WITHIN = 5 * SECOND -- a puller with no room still comes every second

return function()
  local legacy = call('HLEN', key.limits('places'))
  if places.size == 0 then return {waiting = legacy} end
  local oldest = call('ZRANGE', key.line('oldest'), 0, 0, 'WITHSCORES')
  local busiest = call('ZREVRANGE', key.line('tenants'), 0, 9, 'WITHSCORES')

  -- The estimate is for a task of average cost, last in the oldest lane and
  -- last among the busiest tenant's.
  local cost, totals = {requests = 1, ['~'] = 1}, call('HGETALL', key.line('totals'))
  for i = 1, #totals, 2 do
    cost[totals[i]] = max(math.ceil(totals[i + 1] / places.size), totals[i] == 'requests' and 1 or 0)
  end
  local function drain(keys, in_lane)
    return (pace.wait_for(buckets_for(keys, cost, true), cost, places.size - 1, max(in_lane - 1, 0)))
  end
  local at = now
  if oldest[1] then at = drain(places.lane(oldest[1]).keys, use('lanes').length(places.lane(oldest[1]))) end
  for _, l in ipairs(limits) do
    if l.per == 'tenant' and busiest[1] then
      local b = bucket(l, busiest[1])
      local n = cost[l.unit] or 0
      at = max(at, (b.algorithm.earliest(b, n, (busiest[2] - 1) * n)))
    end
  end

  local unserved, crowded = true, true
  for _, c in ipairs(use('classes').all) do
    unserved, crowded = unserved and now - c.seen > ASKED_WITHIN, crowded and c.live <= now
  end

  local tenants = {}
  for i = 1, #busiest, 2 do tenants[#tenants + 1] = {tenant = busiest[i], waiting = tonumber(busiest[i + 1])} end
  return {
    waiting = places.size + legacy, oldest = oldest[2] and max(now - oldest[2], 0), drain = min(at - now, NEVER),
    binding = paused and '@paused' or state.binding, busiest = tenants, unserved = unserved, crowded = crowded,
  }
end
