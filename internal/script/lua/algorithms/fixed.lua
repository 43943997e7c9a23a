-- Fixed window. Stores "start end used debt" for the newest window that was
-- charged; debt is an overrun that the next window pays.
-- extra: one offset from the epoch for evenly spaced windows, or a list of the
-- calendar's boundaries around now.
-- luacheck: read globals head now

local function window(bucket, time)
  local bounds = bucket.limit.bounds
  if #bounds == 1 then
    local start = time - (time + bounds[1]) % bucket.period
    return start, start + bucket.period
  end
  -- The calendar follows Redis's own clock, without the skew.
  for i = 2, #bounds do
    if time - head.skew < bounds[i] then return bounds[i - 1] + head.skew, bounds[i] + head.skew end
  end
  return bucket.stop, bucket.stop + bucket.period
end

local function advance(bucket, time)
  if time < bucket.stop then return end
  local start, stop = window(bucket, time)
  bucket.used = start <= bucket.stop and bucket.debt or 0
  bucket.start, bucket.stop, bucket.debt = start, stop, 0
end

local function refund(bucket, n, at)
  if at and at < bucket.start then return end
  bucket.used, bucket.debt = max(bucket.used - n, 0), max(bucket.debt - n, 0)
end

return {
  load = function(bucket, raw)
    local limit = bucket.limit
    if not limit.bounds then
      limit.bounds = {}
      for n in string.gmatch(match(limit.extra, '^%S+'), '%d+') do limit.bounds[#limit.bounds + 1] = tonumber(n) end
    end
    local start, stop, used, debt = match(raw or '0 0 0 0', '(%d+) (%d+) (%d+) (%d+)')
    bucket.start, bucket.stop, bucket.used, bucket.debt = tonumber(start), tonumber(stop), tonumber(used), tonumber(debt)
    advance(bucket, now)
  end,

  earliest = function(bucket, n, ahead)
    local total = n + ahead
    if bucket.used + total <= bucket.amount then return max(now, bucket.start) end
    local spill = bucket.used + ahead > bucket.amount and total or n
    local later = floor(max(bucket.debt + spill - 1, 0) / bucket.amount)
    local bounds = bucket.limit.bounds
    -- Only the next calendar window is sure to be among the boundaries given.
    return bucket.stop + later * bucket.period, #bounds > 1 and (later > 0 or bucket.start > now)
  end,

  take = function(bucket, n, at)
    advance(bucket, at)
    bucket.used = bucket.used + n
  end,

  undo = refund,

  adjust = function(bucket, n, at)
    if n < 0 then return refund(bucket, -n, at) end
    bucket.used = bucket.used + n
    bucket.debt = min(bucket.debt + min(n, max(bucket.used - bucket.amount, 0)), bucket.amount)
  end,

  level = function(bucket)
    return bucket.start > now and 0 or bucket.amount - bucket.used, bucket.used > 0 and bucket.stop or now
  end,

  save = function(bucket)
    local raw = format('%d %d %d %d', bucket.start, bucket.stop, bucket.used, bucket.debt)
    return raw, bucket.stop + (bucket.debt > 0 and 2 * bucket.period or 0)
  end,
}
