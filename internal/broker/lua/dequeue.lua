-- Makes pending tasks active, the oldest first. Tasks of other types stay where they are.
-- KEYS    the queue's pending list, pause, active list and lease set
-- ARGV    the prefix of its task keys, the attempt, how many to take, and the newest
--         task that was passed over last time, before which there are only such; then
--         how the messages of the wanted types begin, or nothing for all
-- Result  that task for the next time, 1 if there may be more, and each task as activate adds it
-- luacheck: read globals activate read_task

local PAGE, MAX_BYTES = 100, 8 * 1024 * 1024
local result, wanted, marker, bytes = {ARGV[4], '0'}, ARGV[3] + 0, ARGV[4], 0
if call('EXISTS', KEYS[2]) == 1 then return result end

local types = {}
for i = 5, #ARGV do types[ARGV[i]] = true end

local function is_wanted(message)
  if not message or not ARGV[5] then return message end
  local low, high = string.byte(message, 2, 3)
  return types[string.sub(message, 1, low < 128 and 2 + low or 3 + low - 128 + 128 * high)]
end

local passed, looked = 0, 0
while wanted > 0 and looked < PAGE + ARGV[3] and bytes < MAX_BYTES do
  local id = call('LINDEX', KEYS[1], -1 - passed)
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
    local newer = passed == 0 and marker ~= '' and call('LPOS', KEYS[1], marker)
    passed = newer and call('LLEN', KEYS[1]) - newer or passed + 1
    result[1] = newer and marker or id
  end
end
result[2] = '1'
return result
