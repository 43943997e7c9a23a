-- Looks up which member of a pool has made some stored things, or records that one has. Either counts as a use.
-- KEYS    a hash of ID -> member, and a sorted set of the IDs by their last use
-- ARGV    the most IDs to keep; the seconds for which to keep each; the member, or '' to look up; then the IDs
-- Result  the member of the first ID that is known, or ''

local call = redis.call
local MAKERS, USED = KEYS[1], KEYS[2]
local PAGE = 64 -- more than one run can add
local most, kept_for, maker = ARGV[1] + 0, ARGV[2] + 0, ARGV[3]
local now, found = call('TIME')[1] + 0, ''

for i = 4, #ARGV do
  if maker ~= '' then call('HSET', MAKERS, ARGV[i], maker) end
  local member = call('HGET', MAKERS, ARGV[i])
  if member then call('ZADD', USED, now, ARGV[i]) end
  if member and found == '' then found = member end
end
if found == '' then return found end

local stale = math.max(call('ZCOUNT', USED, '-inf', now - kept_for), call('ZCARD', USED) - most)
if stale > 0 then
  local ids = call('ZRANGE', USED, 0, math.min(stale, PAGE) - 1)
  call('HDEL', MAKERS, unpack(ids))
  call('ZREM', USED, unpack(ids))
end
call('EXPIRE', MAKERS, kept_for)
call('EXPIRE', USED, kept_for)
return found
