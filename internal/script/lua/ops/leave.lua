-- Takes waiters out of the line.
-- luacheck: read globals key

local places, classes = use('places'), use('classes')

return function(request)
  for _, waiter in ipairs(request.waiters) do
    local p = places.read(waiter.name)
    if p then
      use('waiters').remove(p)
      -- More of its class may be gone, so the next pull checks them.
      if not classes.is_live(p.lane.class) then classes.get(p.lane.class).seen = 0 end
    end
    call('HDEL', key.limits('places'), waiter.name)
  end
  if places.size == 0 then use('tidy').sweep() end
end
