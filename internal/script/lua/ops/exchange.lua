-- A task was admitted for what its producer said, and its worker knows better. The
-- call keeps its time and what both demands share, if the rest fits by then.
-- luacheck: read globals ADMITTED buckets_for DENIED head key now parse_cost too_large

local permit = use('permit')

return function(request)
  local old_cost, cost = parse_cost(request.old_cost), parse_cost(request.cost)
  local old_list, list = buckets_for(request.old_keys, old_cost, true), buckets_for(request.keys, cost, true)
  if head.resent or too_large(list, cost) then return {verdict = DENIED} end
  local at, extra, charged = max(request.at, now), {}, {}
  for _, b in ipairs(old_list) do extra[b] = -(old_cost[b.limit.unit] or 0) end
  for _, b in ipairs(list) do
    extra[b] = (extra[b] or 0) + (cost[b.limit.unit] or 0)
    if extra[b] > 0 then
      local time, guess = b.algorithm.earliest(b, extra[b], 0)
      local rival = b.keyed and not b.closed and call('ZSCORE', key.line('parked'), b.id)
      if time > at or guess or rival then return {verdict = DENIED} end
      charged[#charged + 1] = b
    end
  end
  for b, n in pairs(extra) do
    if n > 0 then b.algorithm.take(b, n, at, request.id) end
    if n < 0 then b.algorithm.undo(b, -n, request.at, request.id) end
    if n ~= 0 then b.dirty = true end
  end
  permit.freed(old_list)
  return permit.extend({verdict = ADMITTED}, charged, request.at)
end
