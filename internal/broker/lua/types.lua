-- Reads the start of archived tasks' messages, which holds their types.
-- KEYS[1]  the queue's archive
-- ARGV     the prefix of the queue's task keys, and the first and last rank
-- Result   the start of each message, or '' for a task that is gone

local starts = {}
for i, id in ipairs(redis.call('ZRANGE', KEYS[1], ARGV[2], ARGV[3])) do
  starts[i] = string.sub(redis.call('HGET', ARGV[1] .. id, 'msg') or '', 1, 260)
end
return starts
