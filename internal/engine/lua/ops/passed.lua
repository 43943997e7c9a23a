-- Counts calls that the API accepted. A worker sends this along with other work.
-- args  how many

return function(_, _, n)
  put('passed', format('%d', (state.passed or 0) + n))
  return {}
end
