-- Opens the scripts that take and hold tasks.
--
-- An attempt at a task is named in the task's field OWNER. Its lease is marked by a fraction: it
-- expires at some second plus 0.5, where plain asynq uses whole seconds. Whoever takes the task
-- next changes the owner or the mark, so the two together
-- say that the attempt is still this server's. Leases are on Redis's clock.
-- luacheck: read globals TASK_LEASE_SECONDS

local call = redis.call
local OWNER, CRASHES = 'sluice-owner', 'sluice-crashes'
local NOTE, CANCEL, TENANT = 'sluice-v3-job', 'sluice-v3-cancel', 'sluice-v3-tenant'
local LEASE = TASK_LEASE_SECONDS -- Go writes the value in

local function lease_from(seconds)
  return string.format('%d.5', seconds + LEASE)
end

local function is_ours(lease)
  return lease and lease % 1 == 0.5
end

local function owns(owner, task_key, lease_key, id)
  return call('HGET', task_key, OWNER) == owner and is_ours(call('ZSCORE', lease_key, id))
end

local expiry

-- activate finishes making a task active, and adds five values to a result: its message, its crashes,
-- 1 if its last attempt was cut short, its note, and 1 if it is cancelled. `task` is as read_task returns it.
local function activate(result, owner, task, task_key, lease_key, id)
  expiry = expiry or lease_from(call('TIME')[1])
  call('HSET', task_key, 'state', 'active', OWNER, owner)
  if task[2] == 'pending' then call('HDEL', task_key, 'pending_since') end
  call('ZADD', lease_key, expiry, id)
  local n = #result
  result[n + 1], result[n + 2], result[n + 3] = task[1], task[3] or '0', task[4] and '1' or '0'
  result[n + 4], result[n + 5] = task[5] or '', task[6] or '0'
end

local function read_task(task_key)
  return call('HMGET', task_key, 'msg', 'state', CRASHES, OWNER, NOTE, CANCEL)
end
