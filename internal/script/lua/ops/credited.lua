-- A trial has got its credential, so the calls that waited for a token service need not wait for the trial's reply.
-- luacheck: globals last

return function(request)
  local scopes = use('scopes')
  for _, breaker in ipairs(scopes.over(scopes.traits(request.keys, request.credential))) do
    if breaker.kind == NO_CREDENTIAL then scopes.reset(breaker) end
  end
  last.clear()
end
