-- Puts a running task in the retry set, without counting an attempt.
-- KEYS    the task, and its queue's active list, lease set and retry set
-- ARGV    the task's ID, its message, and when to bring it back in Unix seconds
-- Result  1, or 0 if the task was not running

if redis.call('LREM', KEYS[2], 0, ARGV[1]) == 0 then return 0 end
redis.call('ZREM', KEYS[3], ARGV[1])
redis.call('ZADD', KEYS[4], ARGV[3], ARGV[1])
redis.call('HSET', KEYS[1], 'msg', ARGV[2], 'state', 'retry')
return 1
