-- Stores the result of one of a task's steps, in place of any that the step had.
-- KEYS[1]  the task
-- ARGV     the step's field, its result, and the most steps that a task may have
-- Result   0 if the task has that many other steps already, and else 1

local is_full = (call('HGET', KEYS[1], 'sluice-steps') or 0) + 0 >= ARGV[3] + 0
if is_full and call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
call('HINCRBY', KEYS[1], 'sluice-steps', call('HSET', KEYS[1], ARGV[1], ARGV[2]))
return 1
