-- Asks for a task to be cancelled. A task whose call is out is made pending, so that a worker soon tells the provider.
-- KEYS    the task, and its queue's retry set and pending list
-- ARGV    the task's ID, the start of a note whose call is out, the time in nanoseconds, and 1 to mark even a running task
-- Result  a Cancellation; see cancel.go
-- luacheck: read globals CANCEL NOTE

local state, note, asked_before = unpack(call('HMGET', KEYS[1], 'state', NOTE, CANCEL))
if not state then return 'missing' end
if state == 'completed' or state == 'archived' then return 'late' end
if string.sub(note or '', 1, #ARGV[2]) ~= ARGV[2] then
  if state == 'active' and ARGV[4] ~= '1' then return 'late' end
  if state == 'active' and asked_before then return 'asked before' end
  -- The mark stops any attempt that begins from now on. A Redis that is out of memory must still let the task be deleted.
  redis.pcall('HSET', KEYS[1], CANCEL, '1')
  return state == 'active' and 'finishing' or 'deleted'
end
if asked_before then return 'asked before' end
call('HSET', KEYS[1], CANCEL, '1')
if state == 'retry' then
  call('LPUSH', KEYS[3], ARGV[1])
  call('ZREM', KEYS[2], ARGV[1])
  call('HSET', KEYS[1], 'state', 'pending', 'pending_since', ARGV[3])
end
return 'asked'
