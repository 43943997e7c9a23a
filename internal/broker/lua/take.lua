-- Makes tasks active that have waited in line.
-- KEYS    the queue's pause, active list, lease set, pending list, retry set and scheduled
--         set, then the tasks. All are named, so a Cluster does not run this while it moves them
-- ARGV    the attempt, the name of LineHeader, then the tasks' IDs
-- Result  for each task, 'taken' and what activate adds; or 'paused', 'running' or 'gone'.
--         It ends early once it has read MAX_BYTES
-- luacheck: read globals activate read_task

local MAX_BYTES = 4 * 1024 * 1024
local sets, result, bytes = {retry = KEYS[5], scheduled = KEYS[6]}, {}, 0
local paused = call('EXISTS', KEYS[1]) == 1

for i = 3, #ARGV do
  local id, task_key = ARGV[i], KEYS[i + 4]
  local task = read_task(task_key)
  local state = task[2]
  -- A scheduled task without the header has only taken the ID of one that was in line.
  local waits = state == 'retry' or state == 'pending' or state == 'scheduled' and string.find(task[1], ARGV[2], 1, true)
  if not waits then
    result[#result + 1] = state == 'active' and 'running' or 'gone'
  elseif paused then
    result[#result + 1] = 'paused'
  else
    -- The push comes first: a Redis that is out of memory refuses it, and nothing is lost.
    call('LPUSH', KEYS[2], id)
    if sets[state] then call('ZREM', sets[state], id) else call('LREM', KEYS[4], -1, id) end
    result[#result + 1] = 'taken'
    activate(result, ARGV[1], task, task_key, KEYS[3], id)
  end
  bytes = bytes + #(task[1] or '')
  if bytes >= MAX_BYTES then break end
end
return result
