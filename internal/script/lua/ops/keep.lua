-- Makes a job of an admitted call, or holds its leases again.
-- luacheck: read globals now

local jobs = use('jobs')

return function(request)
  jobs.tidy()
  if request.unsent and not request.no_slots and not jobs.has_slots(request.keys, request.id) then return {held = false} end
  jobs.add(request, now + request.lasts)
  jobs.hold(request.keys, request.id, now + request.lasts, not request.no_slots)
  return {held = true}
end
