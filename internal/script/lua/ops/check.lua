-- Tells a sleeper whether a change to one of its own keys has voided its reservation.
-- luacheck: read globals limits scope

return function(request)
  for _, l in ipairs(limits) do
    if use('permit').voided_since(l.per, request.keys, request.since) then return {voided = true} end
  end
  return {voided = use('permit').voided_since(scope, request.keys, request.since)}
end
