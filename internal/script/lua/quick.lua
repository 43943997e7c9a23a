-- A script of its own for the commonest question, "may this go now?", put to a
-- policy of one plain token bucket. It does what the main script's allow does, on
-- the same stored state, for a third of the work. It declines whatever is unusual.
--
-- KEYS[1]  the policy's state hash
-- KEYS[2]  unused; see declaredKeys in keys.go
-- ARGV     the limit's two fields in it, its " amount period" as stored, and its amount,
--          period and burst; then for each operation its bucket's key ('' for a
--          limit with none), its cost and how many it wants
-- Result   for each: how many were admitted, the wait, what remains and the time
--          until full. Or nothing, with nothing changed, if it declines.

local call, floor, format, match = redis.call, math.floor, string.format, string.match
local ARGV = ARGV
local field, rate = ARGV[1], ARGV[3]
local state = call('HMGET', KEYS[1], 'head', field, 'heard', ARGV[2])
local last, expires, admitted = match(state[1] or '', '^(%d+) 0 (%d+) (%d+) 0')
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
if not last or state[3] or state[4] or now - last < 0 then return {} end

-- A level is in units of 1/period. The caller has checked that a full one is exact.
local amount, period = ARGV[4] + 0, ARGV[5] + 0
local full = ARGV[6] * period
local levels, changed, out, n, granted = {}, {}, {0, 0, 0, 0}, 0, 0
for i = 7, #ARGV, 3 do
  local key, cost, wanted = ARGV[i], ARGV[i + 1] * period, ARGV[i + 2] + 0
  local level = levels[key]
  if not level then
    local raw = state[2]
    if key ~= '' then raw = call('GET', key) end
    level = full
    if raw then
      local tokens, fraction, at, stored_rate = match(raw, '^(%d+) (%d+) (%d+)(.*)')
      if stored_rate ~= rate or now - at < 0 then return {} end
      level = tokens * period + fraction + (now - at) * amount
      if level > full then level = full end
    end
  end
  local fit, wait = floor(level / cost), 0
  if fit > wanted then fit = wanted end
  level = level - fit * cost
  if fit < wanted then wait = -floor((level - cost) / amount) end
  if fit > 0 then changed[key], granted = level, granted + fit end
  levels[key] = level
  out[n + 1], out[n + 2], out[n + 3], out[n + 4], n = fit, wait, floor(level / period), -floor((level - full) / amount), n + 4
end
if granted == 0 then return out end

-- The state hash is about to expire, and only the main script extends it.
if now + 60000000 + (full - (changed[''] or full)) / amount > expires + 0 then return {} end
local head = format('%d 0 %s %d 0', now, expires, admitted + granted)
for key, level in pairs(changed) do
  local tokens = floor(level / period)
  local raw = format('%d %d %d%s', tokens, level - tokens * period, now, rate)
  if key == '' then
    call('HSET', KEYS[1], 'head', head, field, raw)
    return out
  end
  call('SET', key, raw, 'PX', format('%d', floor((full - level) / amount / 1000) + 1001))
end
call('HSET', KEYS[1], 'head', head)
return out
