-- Takes tasks out of the line.

local places, lanes = use('places'), use('lanes')

return function(request)
  local left = {}
  for _, waiter in ipairs(request.waiters) do
    local task = waiter.name
    local p = places.read(task)
    if p then
      call('HDEL', places.CALLED, task)
      places.remove(p)
      left[p.lane] = true
    end
  end
  for lane in pairs(left) do
    lanes.note_front(lane, lanes.first(lane))
    lanes.unpark(lane)
  end
end
