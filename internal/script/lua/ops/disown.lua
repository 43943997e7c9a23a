-- A process has changed its credential, so the status stops listing the old credential's breakers.
-- The breakers stay tripped, and are listed again if another process still has calls refused with that credential.
-- luacheck: read globals key

local PAGE = 500

return function(request)
  local index = key.line('breakers')
  for _, value in ipairs(call('ZRANGE', index, -PAGE, -1)) do
    local held = match(value, '^p?c') and string.find(value .. '&', '&' .. request.credential .. '&', 1, true)
    if held then call('ZREM', index, value) end
  end
end
