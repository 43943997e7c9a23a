-- Admits a number of equal tasks at once, if there is no line and all fit now.
-- It is a cheaper ask for a policy that is far from its limits, and has no slots.
-- args    how many
-- result  an extended probe for the last of them, or nothing if each must ask

local permit = use('permit')

return function(keys, text, args)
  if paused or call('EXISTS', prefix .. 'places') == 1 then return {} end
  local cost, count, ahead = parse_cost(text), tonumber(args), {}
  local list = buckets_for(keys, cost, true)
  for _, b in ipairs(list) do ahead[b] = (count - 1) * (cost[b.limit.unit] or 0) end
  if too_large(list, cost) or decide(list, cost, ahead) > now then return {} end
  for _ = 1, count do charge(list, cost, now) end
  return permit.extend(probe(ADMITTED, now, tightest(list, cost)), list, now)
end
