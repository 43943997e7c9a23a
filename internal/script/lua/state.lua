-- One run of the script applies a batch of operations to one policy.
--
-- KEYS[1]  the policy's state hash; every other key shares its prefix and hash tag
-- KEYS[2]  unused; see declaredKeys in keys.go
-- ARGV[1]  a nonce if the batch must not apply twice, else ''
-- ARGV[2]  the policy's settings, read by limits.lua
-- ARGV[3]  the number of limits, then one argument for each
-- ARGV[..] each operation's name, and then its request
-- Result   'ok', and then each operation's reply. codec.go has the form of both
--
-- Times are microseconds. Everything stored is an integer below 2^53.
-- This file holds the clock, the arithmetic and the state hash.
-- luacheck: read globals key

local call, floor, min, max = redis.call, math.floor, math.min, math.max
local format, match, tonumber = string.format, string.match, tonumber

-- Modules are built on first use, so a run pays only for what it touches.
local loaded, build = {}, nil
local function use(name)
  local module = loaded[name]
  if not module then
    module = build(name)
    loaded[name] = module
  end
  return module
end

-- muldiv returns the quotient and remainder of x*y/d, exactly even where x*y
-- is too large for a double.
local function muldiv(x, y, d)
  local product = x * y
  if product < 4503599627370496 then
    local q = floor(product / d)
    return q, product - q * d
  end
  local q, r = 0, 0
  local stepq = floor(x / d)
  local stepr = x - stepq * d
  while y > 0 do
    if y % 2 == 1 then
      q, r = q + stepq, r + stepr
      if r >= d then q, r = q + 1, r - d end
    end
    stepq, stepr = stepq * 2, stepr * 2
    if stepr >= d then stepq, stepr = stepq + 1, stepr - d end
    y = floor(y / 2)
  end
  return q, r
end

local state = {}
do
  local fields = call('HGETALL', key.state)
  for i = 1, #fields, 2 do state[fields[i]] = fields[i + 1] end
end

-- The policy's clock, `now`, is Redis's time plus a skew that absorbs every step back.
-- The state's "head" has the time of the last run, that skew, when the state hash expires,
-- how many calls have been admitted, and whether there is a hash of operators' rules.
local now
local head = {skew = 0, expires = 0, admitted = 0, has_rules = false}
do
  local time = call('TIME')
  now = time[1] * SECOND + time[2]
  if state.head then
    local last, skew, expires, admitted, has_rules = match(state.head, '(%d+) (%d+) (%d+) (%d+) (%d)')
    head.skew = tonumber(skew)
    if last - now > head.skew then head.skew, head.dirty = last - now, true end
    head.expires, head.admitted, head.has_rules = tonumber(expires), tonumber(admitted), has_rules == '1'
    now = now + head.skew
  else
    head.has_rules = call('EXISTS', key.rules) == 1
  end
end

local writes, keep_until = {}, now + 60 * SECOND

-- put sets a field of the state hash, which is written at the end of the run. forget deletes one.
local function put(field, value)
  state[field] = value
  local n = #writes
  writes[n + 1], writes[n + 2] = field, value
end

local function forget(field)
  if not state[field] then return end
  state[field] = nil
  call('HDEL', key.state, field)
  for i = #writes - 1, 1, -2 do
    if writes[i] == field then
      table.remove(writes, i)
      table.remove(writes, i)
    end
  end
end

-- on_save registers a function with which a module stores its changes at the end of the run.
local savers = {}
local function on_save(saver)
  savers[#savers + 1] = saver
end

-- ttl is the lifetime in milliseconds of a key that is needed until a time. The
-- second to spare is for the embedded Redis, which expires keys in steps.
local function ttl(time)
  return format('%d', floor(min(max(time - now, 0), NEVER) / 1000) + 1000)
end

local function save_state()
  if #writes == 0 and not head.dirty then return end
  local extend = keep_until > head.expires
  if extend then head.expires = min(keep_until, now + NEVER) + 600 * SECOND end
  put('head', format('%d %d %d %d %d', now, head.skew, head.expires, head.admitted, head.has_rules and 1 or 0))
  call('HSET', key.state, unpack(writes))
  if extend then call('PEXPIRE', key.state, ttl(head.expires)) end
end
