-- Notes calls that the API accepted, which matters only for a while after a bad reply.
-- luacheck: read globals now put state
-- luacheck: globals last

return function(request)
  if (state.watch or 0) + 0 <= now then return end
  local gate = use('feedback').gate(request.keys)
  gate.passed, gate.ok, gate.dirty = gate.passed + request.calls, max(gate.ok, request.at), true
  if request.at > (state.ok or 0) + 0 then put('ok', format('%d', request.at)) end
  use('evidence').succeed(use('scopes').traits(request.keys, request.credential), request.at)
  last.keys = nil
end
