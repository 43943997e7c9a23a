-- Deletes what is left of a line in format version 1 that has no places, a page at a time.
-- luacheck: read globals key

local PAGE = 200

local function drop(index, kind)
  local members = call('ZRANGE', key.limits(index), 0, PAGE - 1)
  for _, member in ipairs(members) do
    call('UNLINK', key.limits(kind .. member))
    call('ZREM', key.limits(index), member)
  end
  return #members == PAGE
end

return function()
  if call('EXISTS', key.limits('places')) == 1 then return {} end
  if drop('oldest', 'lane:') or drop('parked', 'held:') then return {more = true} end
  for _, name in ipairs({'ready', 'lanes', 'turns', 'called', 'due', 'tenants', 'totals'}) do
    call('UNLINK', key.limits(name))
  end
  return {}
end
