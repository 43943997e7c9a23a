-- Puts a running task in the retry set, without counting an attempt.
-- KEYS    the task, and its queue's active list, lease set and retry set
-- ARGV    the task's ID, its message, and when to bring it back in Unix seconds

call('LREM', KEYS[2], 0, ARGV[1])
call('ZREM', KEYS[3], ARGV[1])
call('ZADD', KEYS[4], ARGV[3], ARGV[1])
call('HSET', KEYS[1], 'msg', ARGV[2], 'state', 'retry')
return 'OK'
