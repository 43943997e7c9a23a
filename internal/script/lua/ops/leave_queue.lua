-- Takes all the tasks of a queue out of the line, a page at a time. No worker may be serving the queue.
-- It goes by the line's own records, since asynq no longer has a task that ended just before its worker was killed.
-- luacheck: read globals key

local places, classes, tidy = use('places'), use('classes'), use('tidy')
local PAGE = 200

local function has_waiters(queue)
  for _, class in ipairs(classes.all) do
    if class.waiters > 0 and match(class.name, '^[^/]*') == queue then return true end
  end
  return false
end

return function(request)
  tidy.drop_pulls(request.queue)
  if not has_waiters(request.queue) then return {} end
  local page = call('HSCAN', key.line('places'), request.cursor, 'COUNT', PAGE)
  local cursor, fields = page[1], page[2]
  for i = 1, #fields, 2 do
    local place = match(fields[i], '^[^:*]*') == request.queue and places.read(fields[i])
    if place then use('waiters').remove(place) end
  end
  if places.size == 0 then tidy.sweep() end
  return {more = cursor ~= '0', cursor = cursor}
end
