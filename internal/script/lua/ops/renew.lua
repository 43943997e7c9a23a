-- Extends the leases of a call's slots and of its record. A call that knows its bill already is charged it.
-- luacheck: read globals bucket_of keeps_records limits state value_of

local function renew_slots(request)
  local held = true
  for _, limit in ipairs(limits) do
    if limit.kind == 'slots' and (not limit.member or limit.member == value_of(request.keys, '@member')) then
      local bucket = bucket_of(limit, request.keys)
      if bucket and not bucket.algorithm.renew(bucket, request.id, request.retake) then held = false end
    end
  end
  return held
end

return function(request)
  local job_lease = state.jobs_until and use('jobs').lease_of(request.id)
  if job_lease then
    use('jobs').hold(request.keys, request.id, job_lease, request.slots)
    return {held = true}
  end
  local record = keeps_records and use('records').read(request.id)
  if record and request.bills[1] then
    use('records').charge(record, request.bills[1])
  elseif record then
    use('records').renew(record)
  end
  return {held = not request.slots or renew_slots(request)}
end
