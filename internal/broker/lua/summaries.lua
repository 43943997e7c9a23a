-- Reads the types and last errors of some tasks, and leaves their payloads in Redis.
-- KEYS[1]  a list or sorted set of the queue's
-- ARGV     the prefix of the queue's task keys; LRANGE or ZRANGE, and its first and last rank
-- Result   for each task, its type and the start of its error

local TYPE, ERROR, MAX_BYTES = 1, 7, 4 * 1024 * 1024

local function varint(message, at)
  local value, weight = 0, 1
  repeat
    local byte = string.byte(message, at) or 0
    value, weight, at = value + byte % 128 * weight, weight * 128, at + 1
  until byte < 128
  return value, at
end

local result, bytes = {}, 0
for _, id in ipairs(redis.call(ARGV[2], KEYS[1], ARGV[3], ARGV[4])) do
  local message, at, texts = redis.call('HGET', ARGV[1] .. id, 'msg') or '', 1, {}
  while at <= #message do
    local tag, after = varint(message, at)
    local value, start = varint(message, after)
    at = start
    if tag % 8 == 2 then
      texts[(tag - 2) / 8] = string.sub(message, start, start + math.min(value, 300) - 1)
      at = start + value
    end
  end
  local n = #result
  result[n + 1], result[n + 2], bytes = texts[TYPE] or '', texts[ERROR] or '', bytes + #message
  if bytes > MAX_BYTES then break end
end
return result
