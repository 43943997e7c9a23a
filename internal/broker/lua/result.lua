-- Writes a task's result.
-- KEYS[1]  the task
-- ARGV[1]  the result

return call('HSET', KEYS[1], 'result', ARGV[1])
