-- Notes calls that the API accepted, which matters only for a while after a bad reply.
-- luacheck: read globals now put state
-- luacheck: globals last

return function(request)
  if (state.watch or 0) + 0 <= now then return end
  local gate = use('feedback').gate(request.keys)
  gate.algorithm.pass(gate, request.calls, request.at)
  gate.dirty = true
  local traits = use('scopes').traits(request.keys, request.credential)
  if request.at > (state['ok' .. traits.p] or 0) + 0 then put('ok' .. traits.p, format('%d', request.at)) end
  use('evidence').succeed(traits, request.at)
  last.clear()
end
