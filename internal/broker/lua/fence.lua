-- Opens a script that writes to a task, which then runs only while the attempt is this server's.
-- KEYS    the script's own, then the task and its queue's lease set
-- ARGV    the script's own, then the task's ID; the attempt; how the attempt ends if its task may run again:
--         'put back', 'retried' or 'archived', and else ''; a new note for the task, or ''; and its tenant, or ''
--         With no attempt, the script runs only for a task that a server without Sluice has leased
-- Result  'FENCED', or the script's own
--
-- sluice:v3:queue:{QUEUE}:retried  sorted set of the tasks that were last put up for a retry, by when
-- luacheck: read globals CANCEL is_ours NOTE owns OWNER TENANT

do
  local MAX_RETRIED, RETRIED_KEPT = 1000, 7 * 86400
  local lease_key, task_key = table.remove(KEYS), table.remove(KEYS)
  local tenant, note, ending = table.remove(ARGV), table.remove(ARGV), table.remove(ARGV)
  local owner, id = table.remove(ARGV), table.remove(ARGV)
  local allowed = owner == '' and not is_ours(call('ZSCORE', lease_key, id)) or owns(owner, task_key, lease_key, id)
  if not allowed then return 'FENCED' end
  if ending ~= '' then call('HDEL', task_key, OWNER) end
  if note ~= '' then call('HSET', task_key, NOTE, note) end
  if tenant ~= '' then call('HSET', task_key, TENANT, tenant) end
  if ending == 'archived' then call('HDEL', task_key, CANCEL) end
  if ending == 'retried' then
    local retried = 'sluice:v3:queue:' .. string.match(lease_key, '^asynq:(.*):lease$') .. ':retried'
    call('ZADD', retried, call('TIME')[1], id)
    call('ZREMRANGEBYRANK', retried, 0, -MAX_RETRIED - 1)
    call('EXPIRE', retried, RETRIED_KEPT)
  end
end
