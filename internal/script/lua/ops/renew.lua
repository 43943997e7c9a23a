-- Extends a call's leases.
-- luacheck: read globals bucket limits value_of

return function(request)
  local held = true
  for _, l in ipairs(limits) do
    if l.kind == 'slots' and (not l.member or l.member == value_of(request.keys, '@member')) then
      local b = bucket(l, value_of(request.keys, l.per))
      if not b.algorithm.renew(b, request.id, request.retake) then held = false end
    end
  end
  return {held = held}
end
