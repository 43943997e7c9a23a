-- Sliding window: never more than the amount in any span of one period.
-- Stores "used last", and beside it a sorted set of "time:cost" by time. In a
-- window of over 2,048, times are rounded up to 1/2,048 of the period. That
-- bounds the log, and can only delay a call.
-- luacheck: read globals key muldiv now ttl

local ENTRIES = 2048

local function cost_of(entry)
  return tonumber(match(entry, ':(%d+)'))
end

-- record adds n, which may be negative, to the entry for a time.
local function record(b, n, at)
  local grain = b.amount > ENTRIES and math.ceil(b.period / ENTRIES) or 1
  local slot = math.ceil(at / grain) * grain
  local time = format('%d', slot)
  local entry = call('ZRANGEBYSCORE', b.log, time, time)[1]
  local old = entry and cost_of(entry) or 0
  local new = max(old + n, 0)
  if new > 0 then call('ZADD', b.log, time, format('%s:%d', time, new)) end
  if entry and new ~= old then call('ZREM', b.log, entry) end
  b.used, b.entries = b.used + new - old, nil
  if n > 0 then b.last, b.expires = max(b.last, at), max(b.expires, slot + b.period) end
end

-- freed_at is when the oldest entries that add up to n have left the window.
local function freed_at(b, n)
  b.entries = b.entries or {}
  local i = 0
  while n > 0 do
    i = i + 1
    if not b.entries[i] then
      local page = call('ZRANGE', b.log, i - 1, 2 * i + 6)
      if #page == 0 then return b.expires end
      for j = 1, #page do
        local time, cost = match(page[j], '(%d+):(%d+)')
        b.entries[i + j - 1] = {tonumber(time), tonumber(cost)}
      end
    end
    n = n - b.entries[i][2]
  end
  return b.entries[i][1] + b.period
end

local function take(b, n, at)
  if n > 0 then record(b, n, max(at, b.last)) end
end

return {
  exact = true,

  load = function(b, raw)
    b.log, b.used, b.last, b.expires = key.limits('log:' .. b.id), 0, 0, now
    local newest = raw and call('ZRANGE', b.log, -1, -1)[1]
    if not newest then
      if not raw then call('DEL', b.log) end
      return
    end
    local used, last = match(raw, '(%d+) (%d+)')
    b.used, b.last, b.expires = tonumber(used), tonumber(last), match(newest, '%d+') + b.period
    local cutoff = format('%d', now - b.period)
    local old = call('ZRANGEBYSCORE', b.log, '-inf', cutoff)
    if #old > 0 then
      for i = 1, #old do b.used = max(b.used - cost_of(old[i]), 0) end
      call('ZREMRANGEBYSCORE', b.log, '-inf', cutoff)
      b.dirty = true
    end
  end,

  earliest = function(b, n, ahead)
    local first, total = max(now, b.last), n + ahead
    if b.used + total <= b.amount then return first end
    if total > b.amount then
      return first + max(muldiv(b.used + total - b.amount, b.period, b.amount), b.period)
    end
    return max(first, freed_at(b, b.used + total - b.amount))
  end,

  take = take,

  undo = function(b, n, at)
    if n > 0 then record(b, -n, at) end
    if b.last == at and at > now then
      -- Calls go in order, so the next may follow the newest that is left.
      local newest = call('ZRANGE', b.log, -1, -1)[1]
      b.last = min(at, newest and tonumber(match(newest, '%d+')) or 0)
    end
  end,

  adjust = function(b, n, at)
    if n > 0 then return take(b, n, now) end
    if at then return record(b, n, at) end
    -- Units that are handed out, and belong to no call, erase the oldest.
    while n < 0 do
      local entry = call('ZRANGE', b.log, 0, 0)[1]
      if not entry then break end
      local time, cost = match(entry, '(%d+):(%d+)')
      local part = min(-n, tonumber(cost))
      call('ZREM', b.log, entry)
      if part < tonumber(cost) then call('ZADD', b.log, time, format('%s:%d', time, cost - part)) end
      n, b.used, b.entries = n + part, b.used - part, nil
    end
  end,

  level = function(b)
    return b.amount - b.used, b.used > 0 and b.expires or now
  end,

  save = function(b)
    call('PEXPIRE', b.log, ttl(b.expires))
    return format('%d %d', b.used, b.last), b.expires
  end,
}
