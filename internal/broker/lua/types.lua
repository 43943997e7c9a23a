-- Reads the start of archived tasks' messages, which holds their types.
-- KEYS[1]  the queue's archive
-- ARGV     the prefix of the queue's task keys, and the first and last rank
-- Result   the start of each message, or '' for a task that is gone. It ends early once it has read MAX_BYTES

local MAX_BYTES = 4 * 1024 * 1024
local starts, bytes = {}, 0
for i, id in ipairs(redis.call('ZRANGE', KEYS[1], ARGV[2], ARGV[3])) do
  local message = redis.call('HGET', ARGV[1] .. id, 'msg') or ''
  starts[i], bytes = string.sub(message, 1, 260), bytes + #message
  if bytes >= MAX_BYTES then break end
end
return starts
