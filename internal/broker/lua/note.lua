-- Writes a task's note.
-- KEYS[1]  the task
-- ARGV     the note's field, and the note

call('HSET', KEYS[1], ARGV[1], ARGV[2])
return 1
