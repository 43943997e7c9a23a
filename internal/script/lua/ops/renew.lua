-- Extends a call's leases.
-- luacheck: read globals get_bucket limits value_of

return function(request)
  local held = true
  for _, limit in ipairs(limits) do
    if limit.kind == 'slots' and (not limit.member or limit.member == value_of(request.keys, '@member')) then
      local bucket = get_bucket(limit, value_of(request.keys, limit.per))
      if not bucket.algorithm.renew(bucket, request.id, request.retake) then held = false end
    end
  end
  return {held = held}
end
