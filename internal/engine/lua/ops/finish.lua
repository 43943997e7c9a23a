-- Ends a call: frees its slots, settles its cost, and lifts a hold that it probed.
-- cost  for each unit, what was used less what was charged
-- args  the call's ID and time, and 1 if it probed a hold and was accepted

local permit = use('permit')

return function(keys, text, args)
  local id, at, accepted = match(args, '(%S+) (%d+) (%d)')
  local list = buckets_for(keys, {}, false)
  if permit.release(list, id) then
    local took = max(now - at, 1000)
    put('took', format('%d', floor(((state.took or took) * 15 + took) / 16)))
  end
  for unit, n in string.gmatch(head.resent and '' or text, '([^,=]+)=(%-?%d+)') do
    for i = 1, #limits do
      local b = list[i]
      if b.limit.unit == unit then
        b.algorithm.adjust(b, tonumber(n), tonumber(at))
        b.dirty = true
      end
    end
  end
  if accepted == '1' then
    local gate = use('feedback').gate(keys, true)
    if gate.hold > 0 and tonumber(at) >= gate.episode then
      gate.algorithm.reopen(gate)
      gate.dirty = true
    end
  end
  permit.freed(list)
  return {}
end
