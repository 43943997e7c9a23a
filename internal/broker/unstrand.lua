-- Puts an active task back at the front of its queue, without counting an attempt.
-- KEYS    the task, and its queue's active list, lease set and pending list
-- ARGV    the task's ID, the expiry that its lease must still have, and the time in nanoseconds
-- Result  1, or 0 if the task has moved on

if tonumber(redis.call('ZSCORE', KEYS[3], ARGV[1]) or 0) ~= tonumber(ARGV[2]) then return 0 end
redis.call('RPUSH', KEYS[4], ARGV[1])
redis.call('LREM', KEYS[2], 0, ARGV[1])
redis.call('ZREM', KEYS[3], ARGV[1])
redis.call('HSET', KEYS[1], 'state', 'pending', 'pending_since', ARGV[3])
return 1
