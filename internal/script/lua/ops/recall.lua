-- Finds the model of a call that has a record.

return function(request)
  local record = use('records').read(request.id)
  return {found = record, model = record and use('permit').model_of(record.keys)}
end
