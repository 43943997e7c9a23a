-- Sets the last error of a task that is waiting.
-- KEYS[1]  the task
-- ARGV[1]  the encoded field; in a message, the last of a field's values counts
-- Result   1, or 0 if the task is not waiting

local task = redis.call('HMGET', KEYS[1], 'state', 'msg')
if task[1] ~= 'retry' and task[1] ~= 'scheduled' and task[1] ~= 'pending' then return 0 end
redis.call('HSET', KEYS[1], 'msg', task[2] .. ARGV[1])
return 1
