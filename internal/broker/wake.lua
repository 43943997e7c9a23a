-- Moves waiting tasks to the front of their queue, the first of them foremost.
-- KEYS[1]  the queue's pending list
-- ARGV     the prefix of the queue's keys, the time in nanoseconds, then task IDs
-- Result   for each task: 1 woken, 2 running, 3 already pending, 4 finished or deleted

local results = {}
for i = 3, #ARGV do results[i - 2] = 4 end
for i = #ARGV, 3, -1 do
  local id = ARGV[i]
  local key = ARGV[1] .. 't:' .. id
  local state = redis.call('HGET', key, 'state')
  if state == 'retry' or state == 'scheduled' then
    -- The push comes first: a Redis that is out of memory refuses it, and nothing is lost.
    redis.call('RPUSH', KEYS[1], id)
    redis.call('ZREM', ARGV[1] .. state, id)
    redis.call('HSET', key, 'state', 'pending', 'pending_since', ARGV[2])
    results[i - 2] = 1
  elseif state == 'active' then
    results[i - 2] = 2
  elseif state == 'pending' then
    results[i - 2] = 3
  end
end
return results
