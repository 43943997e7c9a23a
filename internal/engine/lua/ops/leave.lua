-- Takes tasks out of the line.
-- args  the tasks

local places, lanes = use('places'), use('lanes')

return function(_, _, args)
  local left = {}
  for task in string.gmatch(args, '%S+') do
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
  return {}
end
