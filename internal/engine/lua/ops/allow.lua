-- Admits, now or not at all, up to a number of equal requests.
-- args    how many; 0 only looks
-- result  a probe for the last of them, and how many were admitted

return function(keys, text, args)
  local cost, wanted = parse_cost(text), tonumber(args)
  local list = buckets_for(keys, cost, false)
  local values, granted = nil, 0
  local large = too_large(list, cost)
  if large then
    values = probe(TOO_LARGE, now, large)
  elseif paused then
    values = probe(DENIED, now + SECOND, nil, '@paused')
  else
    repeat
      local at, binding = decide(list, cost)
      if at > now then
        values = probe(DENIED, at, binding)
      elseif wanted > 0 then
        charge(list, cost, now)
        granted = granted + 1
      end
    until values or granted >= wanted
  end
  values = values or probe(ADMITTED, now, tightest(list, cost))
  values[7] = granted
  return values
end
