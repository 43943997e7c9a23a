-- Makes a scheduled task pending now. It leaves a task in any other state alone.
-- KEYS    the task, and its queue's scheduled set and pending list
-- ARGV    the task's ID, and the time in nanoseconds
-- Result  1 if the task was scheduled, and else 0

if not redis.call('ZSCORE', KEYS[2], ARGV[1]) then return 0 end
-- The push comes first: a Redis that is out of memory refuses it, and nothing is lost.
redis.call('LPUSH', KEYS[3], ARGV[1])
redis.call('ZREM', KEYS[2], ARGV[1])
redis.call('HSET', KEYS[1], 'state', 'pending', 'pending_since', ARGV[2])
return 1
