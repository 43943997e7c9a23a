-- Runs the batch's operations in order, then stores what they changed.

-- A client resends a script whose reply was lost; head.resent tells the
-- operations that give something back to do nothing the second time.
if ARGV[2] ~= '' then
  head.resent = not call('SET', prefix .. 'once:' .. ARGV[2], '1', 'NX', 'PX', '60000')
end

local out, n = {}, 0
for i = 4 + #limits, #ARGV, 4 do
  local values = use(ARGV[i])(ARGV[i + 1], ARGV[i + 2], ARGV[i + 3])
  local count = #values
  out[n + 1] = count
  for j = 1, count do out[n + 1 + j] = values[j] end
  n = n + 1 + count
end
if loaded.places then loaded.places.save() end
save_buckets()
save_state()
return out
