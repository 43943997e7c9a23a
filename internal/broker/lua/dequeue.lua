-- Makes pending tasks active, the oldest first. Tasks of other types stay where they are.
-- KEYS    the queue's pending list, pause flag, active list and lease set
-- ARGV    the prefix of the queue's task keys; the attempt's owner; how many tasks to take; the
--         newest task that was skipped last time, which every older task was too; then the
--         first bytes of the messages of each wanted type, or nothing for all types
-- Result  the newest task that has now been skipped, 1 if there may be more, and each task as activate adds it
-- luacheck: read globals activate read_task

local PAGE, MAX_BYTES = 100, 8 * 1024 * 1024
local result, wanted, marker, bytes = {ARGV[4], '0'}, ARGV[3] + 0, ARGV[4], 0
if call('EXISTS', KEYS[2]) == 1 then return result end

local types = {}
for i = 5, #ARGV do types[ARGV[i]] = true end

local function is_wanted(message)
  if not message or not ARGV[5] then return message end
  -- A message opens with its type: a tag, a length of one or two bytes, and the text.
  local low, high = string.byte(message, 2, 3)
  local type_end = low < 128 and 2 + low or 3 + low - 128 + 128 * high
  return types[string.sub(message, 1, type_end)]
end

local skipped, looked = 0, 0
while wanted > 0 and looked < PAGE + ARGV[3] and bytes < MAX_BYTES do
  local id = call('LINDEX', KEYS[1], -1 - skipped)
  if not id then return result end
  local task = read_task(ARGV[1] .. id)
  looked, bytes = looked + 1, bytes + #(task[1] or '')
  if is_wanted(task[1]) then
    -- The push comes first: a Redis that is out of memory refuses it, and nothing is lost.
    call('LPUSH', KEYS[3], id)
    call('LREM', KEYS[1], -1, id)
    activate(result, ARGV[2], task, ARGV[1] .. id, KEYS[4], id)
    wanted = wanted - 1
  else
    -- At the first task to skip, jump past all the tasks that were skipped last time.
    local marker_index = skipped == 0 and marker ~= '' and call('LPOS', KEYS[1], marker)
    if marker_index then
      skipped = call('LLEN', KEYS[1]) - marker_index
      result[1] = marker
    else
      skipped = skipped + 1
      result[1] = id
    end
  end
end
result[2] = '1'
return result
