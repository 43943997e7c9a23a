-- Opens a script that writes to a task, which then runs only while the attempt is this server's.
-- KEYS    the script's own, then the task and its queue's lease set
-- ARGV    the script's own, then the task's ID; the attempt; 1 to clear the task's owner, as for a task
--         that may run again and has not been cut short; and a new note for the task, or ''
--         With no attempt, the script runs only for a task that a server without Sluice has leased
-- Result  'FENCED', or the script's own
-- luacheck: read globals CANCEL is_ours NOTE owns OWNER

do
  local lease_key, task_key = table.remove(KEYS), table.remove(KEYS)
  local note, clears, owner, id = table.remove(ARGV), table.remove(ARGV), table.remove(ARGV), table.remove(ARGV)
  local allowed = owner == '' and not is_ours(call('ZSCORE', lease_key, id)) or owns(owner, task_key, lease_key, id)
  if not allowed then return 'FENCED' end
  if note ~= '' then
    call('HSET', task_key, NOTE, note)
    call('HDEL', task_key, CANCEL)
  end
  if clears == '1' then call('HDEL', task_key, OWNER) end
end
