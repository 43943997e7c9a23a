-- Puts a running task in the retry set, without counting an attempt.
-- KEYS    the task, and its queue's active list, lease set and retry set
-- ARGV    the task's ID, its message, when to bring it back in Unix seconds, and a nonce
-- Result  1, or 0 if the task was not running or this script has already run

-- By the time that a script is resent, the task may have been called and be running again.
local nonces = redis.call('HGET', KEYS[1], 'sluice') or ''
if string.find(nonces, ARGV[4], 1, true) or redis.call('LREM', KEYS[2], 0, ARGV[1]) == 0 then return 0 end
redis.call('ZREM', KEYS[3], ARGV[1])
redis.call('ZADD', KEYS[4], ARGV[3], ARGV[1])
redis.call('HSET', KEYS[1], 'msg', ARGV[2], 'state', 'retry', 'sluice', ARGV[4] .. string.sub(nonces, 1, 24))
return 1
