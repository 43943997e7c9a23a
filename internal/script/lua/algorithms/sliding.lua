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
local function record(bucket, n, at)
  local grain = bucket.amount > ENTRIES and math.ceil(bucket.period / ENTRIES) or 1
  local slot = math.ceil(at / grain) * grain
  local time = format('%d', slot)
  local entry = call('ZRANGEBYSCORE', bucket.log, time, time)[1]
  local old = entry and cost_of(entry) or 0
  local new = max(old + n, 0)
  if new > 0 then call('ZADD', bucket.log, time, format('%s:%d', time, new)) end
  if entry and new ~= old then call('ZREM', bucket.log, entry) end
  bucket.used, bucket.entries = bucket.used + new - old, nil
  if n > 0 then bucket.last, bucket.expires = max(bucket.last, at), max(bucket.expires, slot + bucket.period) end
end

-- freed_at is when the oldest entries that add up to n have left the window.
local function freed_at(bucket, n)
  bucket.entries = bucket.entries or {}
  local i = 0
  while n > 0 do
    i = i + 1
    if not bucket.entries[i] then
      local page = call('ZRANGE', bucket.log, i - 1, 2 * i + 6)
      if #page == 0 then return bucket.expires end
      for j = 1, #page do
        local time, cost = match(page[j], '(%d+):(%d+)')
        bucket.entries[i + j - 1] = {tonumber(time), tonumber(cost)}
      end
    end
    n = n - bucket.entries[i][2]
  end
  return bucket.entries[i][1] + bucket.period
end

local function take(bucket, n, at)
  if n > 0 then record(bucket, n, max(at, bucket.last)) end
end

return {
  exact = true,

  load = function(bucket, raw)
    bucket.log, bucket.used, bucket.last, bucket.expires = key.limits('log:' .. bucket.id), 0, 0, now
    local newest = raw and call('ZRANGE', bucket.log, -1, -1)[1]
    if not newest then
      if not raw then call('DEL', bucket.log) end
      return
    end
    local used, last = match(raw, '(%d+) (%d+)')
    bucket.used, bucket.last, bucket.expires = tonumber(used), tonumber(last), match(newest, '%d+') + bucket.period
    local cutoff = format('%d', now - bucket.period)
    local old = call('ZRANGEBYSCORE', bucket.log, '-inf', cutoff)
    if #old > 0 then
      for i = 1, #old do bucket.used = max(bucket.used - cost_of(old[i]), 0) end
      call('ZREMRANGEBYSCORE', bucket.log, '-inf', cutoff)
      bucket.dirty = true
    end
  end,

  earliest = function(bucket, n, ahead)
    local first, total = max(now, bucket.last), n + ahead
    if bucket.used + total <= bucket.amount then return first end
    if total > bucket.amount then
      return first + max(muldiv(bucket.used + total - bucket.amount, bucket.period, bucket.amount), bucket.period)
    end
    return max(first, freed_at(bucket, bucket.used + total - bucket.amount))
  end,

  take = take,

  undo = function(bucket, n, at)
    if n > 0 then record(bucket, -n, at) end
    if bucket.last == at and at > now then
      -- Calls go in order, so the next may follow the newest that is left.
      local newest = call('ZRANGE', bucket.log, -1, -1)[1]
      bucket.last = min(at, newest and tonumber(match(newest, '%d+')) or 0)
    end
  end,

  adjust = function(bucket, n, at)
    if n > 0 then return take(bucket, n, now) end
    if at then return record(bucket, n, at) end
    -- Units that are handed out, and belong to no call, erase the oldest.
    while n < 0 do
      local entry = call('ZRANGE', bucket.log, 0, 0)[1]
      if not entry then break end
      local time, cost = match(entry, '(%d+):(%d+)')
      local part = min(-n, tonumber(cost))
      call('ZREM', bucket.log, entry)
      if part < tonumber(cost) then call('ZADD', bucket.log, time, format('%s:%d', time, cost - part)) end
      n, bucket.used, bucket.entries = n + part, bucket.used - part, nil
    end
  end,

  level = function(bucket)
    return bucket.amount - bucket.used, bucket.used > 0 and bucket.expires or now
  end,

  save = function(bucket)
    call('PEXPIRE', bucket.log, ttl(bucket.expires))
    return format('%d %d', bucket.used, bucket.last), bucket.expires
  end,
}
