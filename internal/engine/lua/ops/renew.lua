-- Extends a call's leases.
-- args    the call's ID
-- result  1 if it still held them all

return function(keys, _, id)
  local held = 1
  for _, l in ipairs(limits) do
    if l.kind == 'slots' then
      local b = bucket(l, value_of(keys, l.per))
      if not b.algorithm.renew(b, id) then held = 0 end
    end
  end
  return {held}
end
