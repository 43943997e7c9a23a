-- Books a call for the earliest time that it fits.
-- args    the call's ID, the longest wait to accept, and 1 if it is paced
-- result  a probe, extended if the call was admitted

local permit = use('permit')

return function(keys, text, args)
  local id, longest, paced = match(args, '(%S+) (%d+) (%d)')
  local cost = parse_cost(text)
  local list = buckets_for(keys, cost, paced == '1')
  permit.release(list, id) -- a resent script must not wait for its own lease
  local large = too_large(list, cost)
  if large then return probe(TOO_LARGE, now, large) end
  if paused then return probe(DENIED, now + SECOND, nil, '@paused') end

  local at, binding, firm = decide(list, cost)
  for _, b in ipairs(list) do
    if longest ~= '0' and b.algorithm.overflows and b.algorithm.overflows(b) then return probe(OVERFLOW, at, b) end
  end
  if not firm or at - now > tonumber(longest) then return probe(DENIED, at, binding) end
  charge(list, cost, at, id)
  return permit.extend(probe(ADMITTED, at, binding or tightest(list, cost)), list, at)
end
