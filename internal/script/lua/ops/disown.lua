-- A process has changed its credential, so the status stops naming the old one's holds.
-- They stay in force, and are named again if another process still meets them.
-- luacheck: read globals key

local PAGE = 500

return function(request)
  local index = key.line('breakers')
  for _, value in ipairs(call('ZRANGE', index, -PAGE, -1)) do
    local held = match(value, '^p?c') and string.find(value .. '&', '&' .. request.credential .. '&', 1, true)
    if held then call('ZREM', index, value) end
  end
end
