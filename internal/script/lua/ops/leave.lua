-- Takes waiters out of the line.
-- luacheck: read globals key

local places, classes = use('places'), use('classes')

return function(request)
  for _, waiter in ipairs(request.waiters) do
    local place = places.read(waiter.name)
    if place then
      use('waiters').remove(place)
      -- Other tasks of this class may have been deleted too, so the next pull audits the class.
      if not classes.is_live(place.lane.class) then classes.get(place.lane.class).asked_at = 0 end
    end
    call('HDEL', key.limits('places'), waiter.name)
  end
  if places.size == 0 then use('tidy').sweep() end
end
