-- Counts a new task against what its owner may keep in a queue. Nothing tells this script when a task ends
-- or is deleted, so each run measures some of the owner's tasks again, those measured longest ago first.
-- KEYS    the owner's hash of task -> bytes, with their sum under ''; its sorted set of tasks by when
--         each was measured; the queue's archive
-- ARGV    the prefix of the queue's task keys; the task's ID; its bytes; the most that the owner may keep;
--         the bytes that Redis has free, or -1 if it has no bound
-- Result  0 if there is room, and else the most that the owner may keep now

local call = redis.call
local SIZES, MEASURED, ARCHIVE = KEYS[1], KEYS[2], KEYS[3]
local OVERHEAD = 1024 -- what a task takes beside its message and result
local FEW, MANY = 8, 200
-- A failed task stays for its operator, who may run it again. It counts against its owner only for a day.
local FAILED_COUNTS_FOR, KEPT_FOR = 86400, 40 * 86400
local FREE_SHARE = 4 -- an owner may have one part in so many of what the others leave free

local prefix, id, size, most, free = ARGV[1], ARGV[2], ARGV[3] + OVERHEAD, ARGV[4] + 0, ARGV[5] + 0
if call('EXISTS', prefix .. id) == 1 then return 0 end
local now = call('TIME')[1] + 0
local total = (call('HGET', SIZES, '') or 0) + 0
if free >= 0 then most = math.min(most, math.floor((free + total) / FREE_SHARE)) end

local function set_size(task, bytes)
  total = total + bytes - (call('HGET', SIZES, task) or 0)
  if bytes > 0 then
    call('HSET', SIZES, task, bytes)
    call('ZADD', MEASURED, now, task)
  else
    call('HDEL', SIZES, task)
    call('ZREM', MEASURED, task)
  end
end

local function measure(task)
  local message, failed_at = call('HSTRLEN', prefix .. task, 'msg'), call('ZSCORE', ARCHIVE, task)
  if message == 0 or failed_at and now - failed_at > FAILED_COUNTS_FOR then return 0 end
  return message + call('HSTRLEN', prefix .. task, 'result') + OVERHEAD
end

-- A task that was counted within the last second may not have been written yet.
local page = total + size > most and MANY or FEW
for _, task in ipairs(call('ZRANGEBYSCORE', MEASURED, '-inf', now - 2, 'LIMIT', 0, page)) do set_size(task, measure(task)) end

local fits = total + size <= most
if fits then set_size(id, size) end
call('HSET', SIZES, '', string.format('%d', total))
call('EXPIRE', SIZES, KEPT_FOR)
call('EXPIRE', MEASURED, KEPT_FOR)
return fits and 0 or math.max(most, 1)
