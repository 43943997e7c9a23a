-- Ends a call: frees its slots, settles its cost, and lifts a hold for which it was the trial.
-- luacheck: read globals buckets_for head journaling limits now put state

local permit = use('permit')

return function(request)
  local keys, at = request.keys, request.at
  local list = buckets_for(keys, {}, false)
  if permit.release(list, request.id) and at > 0 then
    local took = max(now - at, 1000)
    put('took', format('%d', floor(((state.took or took) * 15 + took) / 16)))
  end
  for unit, n in string.gmatch(head.resent and '' or request.cost, '([^,=]+)=(%-?%d+)') do
    for i = 1, #limits do
      local b = list[i]
      if b.limit.unit == unit then
        if journaling then use('journal').note(b, 'adjust', tonumber(n), at, '-') end
        b.algorithm.adjust(b, tonumber(n), at)
        b.dirty = true
      end
    end
  end
  if request.passed then
    local gate = use('feedback').gate(keys, true)
    if gate.hold > 0 and at >= gate.episode then
      gate.algorithm.reopen(gate)
      gate.dirty = true
    end
  end
  permit.freed(list)
end
