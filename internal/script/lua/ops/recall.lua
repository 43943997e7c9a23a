-- Finds the model and the quote of a call that was only queued.
-- luacheck: read globals key

return function(request)
  local record = use('records').read(request.id)
  if not record then return {} end
  return {found = true, model = use('permit').model_of(record.keys), quote = call('GET', key.records('quote:' .. request.id))}
end
