-- Extends this server's leases, and puts back the tasks whose leases nobody extends.
-- KEYS    the queue's lease set, active list, pending list and retry set
-- ARGV    the prefix of the queue's task keys; the server's name; the time, in Redis's seconds, since
--         which this server's leases must have been extended; the same for other servers' leases;
--         the most crashes; the time in nanoseconds; then each held task's ID and attempt
-- Result  Redis's time, and pairs: 'lost' and a held task that is no longer this server's,
--         'crashed' and a task that was put back, or 'fatal' and a task that is to fail
-- luacheck: read globals CRASHES is_ours LEASE lease_from OWNER owns

local PAGE = 500
local seconds = call('TIME')[1]
local result = {seconds}
local function report(what, id)
  result[#result + 1] = what
  result[#result + 1] = id
end

local held = {}
for i = 7, #ARGV, 2 do
  local id = ARGV[i]
  held[id] = owns(ARGV[i + 1], ARGV[1] .. id, KEYS[1], id)
  if held[id] then call('ZADD', KEYS[1], lease_from(seconds), id) else report('lost', id) end
end

-- Once Redis's clock has stepped back, every new lease looks old by the server's times.
if seconds + 0 < ARGV[3] + 0 then return result end

local stale = call('ZRANGEBYSCORE', KEYS[1], '-inf', lease_from(ARGV[3]), 'WITHSCORES')
for i = 1, #stale, 2 do
  local id, lease, task_key = stale[i], stale[i + 1] + 0, ARGV[1] .. stale[i]
  local owner = not held[id] and is_ours(lease) and #result < 2 * PAGE and call('HGET', task_key, OWNER)
  -- A stale lease of this server's own is no crash: the server never got the task, or has abandoned it.
  local own = owner and string.sub(owner, 1, #ARGV[2]) == ARGV[2]
  if own or owner and lease <= ARGV[4] + LEASE then
    local fatal = not own and call('HINCRBY', task_key, CRASHES, 1) >= ARGV[5] + 0
    if fatal then
      call('ZADD', KEYS[4], seconds + 60, id)
      call('HSET', task_key, 'state', 'retry')
      call('HDEL', task_key, CRASHES, OWNER)
    else
      call('RPUSH', KEYS[3], id)
      call('HSET', task_key, 'state', 'pending', 'pending_since', ARGV[6])
    end
    call('LREM', KEYS[2], 0, id)
    call('ZREM', KEYS[1], id)
    if not own then report(fatal and 'fatal' or 'crashed', id) end
  end
end
return result
