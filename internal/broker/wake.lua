-- Moves waiting tasks to the front of their queue, the first of them foremost.
-- KEYS    the queue's pending list, retry set and scheduled set, then the tasks.
--         All are named, so a Cluster does not run this while it is moving them
-- ARGV    the time in nanoseconds, then the tasks' IDs
-- Result  for each task: 1 woken, 2 running, 3 already pending, 4 finished or deleted

local sets, results = {retry = KEYS[2], scheduled = KEYS[3]}, {}
for i = 2, #ARGV do results[i - 1] = 4 end
for i = #ARGV, 2, -1 do
  local id, key = ARGV[i], KEYS[i + 2]
  local state = redis.call('HGET', key, 'state')
  if sets[state] then
    -- The push comes first: a Redis that is out of memory refuses it, and nothing is lost.
    redis.call('RPUSH', KEYS[1], id)
    redis.call('ZREM', sets[state], id)
    redis.call('HSET', key, 'state', 'pending', 'pending_since', ARGV[1])
    results[i - 1] = 1
  elseif state == 'active' then
    results[i - 1] = 2
  elseif state == 'pending' then
    results[i - 1] = 3
  end
end
return results
