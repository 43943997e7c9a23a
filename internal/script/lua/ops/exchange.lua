-- Changes what an admitted call draws on. A task is admitted for the keys and cost that its producer gave, and
-- its worker may find others. The call keeps its time, if whatever more it needs fits by then.
-- luacheck: read globals buckets_for head keeps_records key now parse_cost too_large

local permit = use('permit')

return function(request)
  local old_cost, cost = parse_cost(request.old_cost), parse_cost(request.cost)
  local old_list, list = buckets_for(request.old_keys, old_cost, true), buckets_for(request.keys, cost, true)
  if head.resent or too_large(list, cost) then return {verdict = DENIED} end
  local record = keeps_records and use('records').read(request.id)
  if keeps_records and (not record or record.charge) then return {verdict = DENIED} end
  local at, extra, charged = max(request.at, now), {}, {}
  for _, bucket in ipairs(old_list) do extra[bucket] = -(old_cost[bucket.limit.unit] or 0) end
  for _, bucket in ipairs(list) do
    extra[bucket] = (extra[bucket] or 0) + (cost[bucket.limit.unit] or 0)
    if extra[bucket] > 0 then
      local time, guess = bucket.algorithm.earliest(bucket, extra[bucket], 0)
      local rival = bucket.parks and not bucket.tripped and call('ZSCORE', key.line('parked'), bucket.id)
      if time > at or guess or rival then return {verdict = DENIED} end
      charged[#charged + 1] = bucket
    end
  end
  for bucket, n in pairs(extra) do
    if n > 0 then bucket.algorithm.take(bucket, n, at, request.id) end
    if n < 0 then bucket.algorithm.undo(bucket, -n, request.at, request.id) end
    if n ~= 0 then bucket.dirty = true end
  end
  permit.freed(old_list)
  return permit.record(permit.extend({verdict = ADMITTED}, charged, request.at), request.id, request.keys, request.cost)
end
