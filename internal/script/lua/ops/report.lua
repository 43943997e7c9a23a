-- Takes in what a reply's headers say is left of the API's quota.
-- luacheck: read globals now put state
-- luacheck: globals keep_until

local feedback, permit = use('feedback'), use('permit')

return function(request)
  local renamed = feedback.name(request.keys, request.quota)
  local may_have_moved = renamed or request.at <= (state.account_shared_at or 0) + 0
  local gate, copies = feedback.gate(request.keys), {}
  for _, allowance in ipairs(request.allowances) do
    local bucket = feedback.reported(gate, allowance.unit)
    -- A call with no mark in this copy is treated as the latest call that the copy was charged for.
    if may_have_moved or allowance.mark < 0 then allowance.mark = bucket.spent end
    local overbooked = bucket.algorithm.report(bucket, request.at, allowance, gate.last)
    use('journal').drop(bucket)
    bucket.dirty, copies[#copies + 1] = true, bucket
    keep_until = max(keep_until, bucket.expires)
    if overbooked and gate.last > now then
      permit.void_reservations(gate)
      gate.last, gate.free, gate.dirty = now, now, true
    end
  end
  if not state.heard then put('heard', '1') end
  permit.freed(copies)
end
