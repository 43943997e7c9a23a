-- Lists expired leases for asynq's recoverer, without those that beat.lua looks after.
-- KEYS[1]  the queue's lease set
-- ARGV     the time by which they ended, and the prefix of the queue's task keys
-- Result   the tasks' messages
-- luacheck: read globals is_ours

local messages, leases = {}, call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'WITHSCORES')
for i = 1, #leases, 2 do
  messages[#messages + 1] = not is_ours(leases[i + 1]) and call('HGET', ARGV[2] .. leases[i], 'msg') or nil
end
return messages
