-- Moves waiting tasks to the front of their queue, the first of them foremost.
-- KEYS    the queue's pending list, retry set and scheduled set, then the tasks.
--         All are named, so a Cluster does not run this while it is moving them
-- ARGV    the time in nanoseconds, the name of LineHeader, then the tasks' IDs
-- Result  for each task: 1 woken, 2 running, 3 already pending, 4 finished or deleted

local sets, results = {retry = KEYS[2], scheduled = KEYS[3]}, {}
for i = 3, #ARGV do results[i - 2] = 4 end

-- A scheduled task without the header has only taken the ID of one that was in
-- line. A large one is not worth reading to find out.
local function stranger(key)
  return redis.call('HSTRLEN', key, 'msg') < 65536 and not string.find(redis.call('HGET', key, 'msg'), ARGV[2], 1, true)
end

for i = #ARGV, 3, -1 do
  local id, key = ARGV[i], KEYS[i + 1]
  local state = redis.call('HGET', key, 'state')
  if state == 'retry' or state == 'scheduled' and not stranger(key) then
    -- The push comes first: a Redis that is out of memory refuses it, and nothing is lost.
    redis.call('RPUSH', KEYS[1], id)
    redis.call('ZREM', sets[state], id)
    redis.call('HSET', key, 'state', 'pending', 'pending_since', ARGV[1])
    results[i - 2] = 1
  elseif state == 'active' then
    results[i - 2] = 2
  elseif state == 'pending' then
    results[i - 2] = 3
  end
end
return results
