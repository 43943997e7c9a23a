-- Makes pending tasks active, the oldest first. Tasks of other types stay where they are.
-- KEYS    the queue's pending list, pause flag, active list and lease set
-- ARGV    the prefix of the queue's task keys; the attempt's owner; how many tasks to take; what was skipped last
--         time; then the first bytes of the messages of each wanted type, or nothing for all types
-- Result  what has now been skipped, 1 if there may be more, and each task as activate adds it
--
-- What was skipped is three values: the oldest such task, the newest, and how many they were with all between.
-- luacheck: read globals activate read_task

local PAGE, MAX_BYTES, FIRST_TYPE = 100, 4 * 1024 * 1024, 7
local TAKEN = '' -- stands in the list for a task that this run has taken; no task has this ID
local PENDING, wanted = KEYS[1], ARGV[3] + 0
local oldest_skipped, newest_skipped, were_skipped = ARGV[4], ARGV[5], ARGV[6] + 0
local result = {oldest_skipped, newest_skipped, ARGV[6], '0'}
if call('EXISTS', KEYS[2]) == 1 then return result end
local length = call('LLEN', PENDING)

local types = {}
for i = FIRST_TYPE, #ARGV do types[ARGV[i]] = true end

local function is_wanted(message)
  if not message or not ARGV[FIRST_TYPE] then return message end
  -- A message opens with its type: a tag, a length of one or two bytes, and the text.
  local low, high = string.byte(message, 2, 3)
  local type_end = low < 128 and 2 + low or 3 + low - 128 + 128 * high
  return types[string.sub(message, 1, type_end)]
end

-- depth_of_skipped returns how many tasks are as old as the newest that was skipped last time, or 0 if that one is gone.
local function depth_of_skipped()
  if were_skipped == 0 or call('LINDEX', PENDING, -were_skipped) == newest_skipped then return were_skipped end
  local index = call('LPOS', PENDING, newest_skipped, 'RANK', were_skipped < length / 2 and -1 or 1)
  return index and length - index or 0
end

-- depth counts the tasks that this run has passed, from the oldest.
local depth, taken, skipped, bytes = 0, 0, 0, 0
for _ = 1, PAGE + wanted do
  if taken == wanted or bytes >= MAX_BYTES or depth == length then break end
  depth = depth + 1
  local id = call('LINDEX', PENDING, -depth)
  local is_known = id == oldest_skipped and skipped == 0
  local task = is_known and {} or read_task(ARGV[1] .. id)
  bytes = bytes + #(task[1] or '')
  if is_wanted(task[1]) then
    -- The push comes first: a Redis that is out of memory refuses it, and nothing is lost.
    call('LPUSH', KEYS[3], id)
    call('LSET', PENDING, -depth, TAKEN)
    activate(result, ARGV[2], task, ARGV[1] .. id, KEYS[4], id)
    taken = taken + 1
  else
    local known_depth = 0
    if skipped == 0 then result[1], known_depth = id, depth_of_skipped() end
    if known_depth > depth then depth, id = known_depth, newest_skipped end
    skipped = depth - taken
    result[2], result[3] = id, string.format('%d', skipped)
  end
end
-- Redis walks the list to remove from it, so that is done once, and from the nearer end.
if taken > 0 then call('LREM', PENDING, depth - taken <= length / 2 and -taken or taken, TAKEN) end
if skipped == 0 and depth == length then result[1], result[2], result[3] = '', '', '0' end
if depth < length then result[4] = '1' end
return result
