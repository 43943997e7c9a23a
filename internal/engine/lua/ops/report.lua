-- Takes in what a reply's headers say is left of the API's quota.
-- args  the call's time, then "unit,mark,remaining,size,reset,refills" for each unit

local feedback, permit = use('feedback'), use('permit')

return function(keys, _, args)
  local at = tonumber(match(args, '^%d+'))
  local gate, copies = feedback.gate(keys), {}
  for unit, mark, remaining, size, reset, refills in string.gmatch(args, ' ([^,]+),(%d+),(%d+),(%d+),(%d+),(%d)') do
    local b = feedback.reported(keys, unit)
    local overbooked = b.algorithm.report(b, at, tonumber(mark), tonumber(remaining), tonumber(size),
      tonumber(reset), refills == '1', gate.last)
    b.dirty, copies[#copies + 1] = true, b
    keep_until = max(keep_until, b.expires)
    if overbooked and gate.last > now then
      permit.lapse()
      gate.last, gate.free, gate.dirty = now, now, true
    end
  end
  if not state.heard then put('heard', '1') end
  permit.freed(copies)
  return {}
end
