-- Runs the batch's operations in order, then stores what they changed.
-- luacheck: read globals keeps_records key limits save_buckets save_state savers
-- luacheck: globals head last

-- A client resends a script whose reply was lost; head.resent tells the
-- operations that give something back to do nothing the second time.
if ARGV[1] ~= '' then
  head.resent = not call('SET', key.limits('once:' .. ARGV[1]), '1', 'NX', 'PX', RUN_KNOWN_MS)
end
if keeps_records then use('records').expire() end

local read, result, written = 3 + #limits, {'ok'}, 1
local previous
while read < #ARGV do
  -- Questions in a row give no member room, so what one has worked out holds for the next; see pool/members.lua.
  local name = ARGV[read + 1]
  if name ~= 'op ask' or name ~= previous then last.operation, previous = read, name end
  read, written = use(name)(read + 1, result, written)
end
for i = 1, #savers do savers[i]() end
save_buckets()
save_state()
return result
