-- Counts calls that the API accepted. A worker sends this along with other work.
-- luacheck: read globals put state

return function(request)
  put('passed', format('%d', (state.passed or 0) + request.calls))
end
