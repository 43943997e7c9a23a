-- A copy of the API's own count for one unit, taken from its replies' headers
-- and charged for every call since. Stores:
--   spent    all that has been charged. A call's mark is `spent` just after it, so the difference is what went later
--   seen     the time of the call whose reply the copy was taken from
--   expires  when the copy stops counting
--   gap      nanoseconds for the API to refill one unit, or 0 for a window
--   size     the most that the API's bucket holds, less a margin
--   level    for a bucket, the time at which it is empty; for a window, what is left
--   trial    1 after a window has ended and until a reply tells of the next
-- luacheck: read globals ceiling now

local function span(bucket, n)
  return min(floor(n * bucket.gap / 1000), NEVER)
end

return {
  load = function(bucket, raw)
    local spent, seen, expires, gap, size, level, trial =
      match(raw or '0 0 0 0 0 0 0', '(%d+) (%d+) (%d+) (%d+) (%d+) (%S+) (%d)')
    bucket.spent, bucket.seen, bucket.expires, bucket.gap = tonumber(spent), tonumber(seen), tonumber(expires), tonumber(gap)
    bucket.size, bucket.level, bucket.trial = tonumber(size), tonumber(level), tonumber(trial)
    -- "Reset" need not mean that all is back, so one call goes first to see.
    if bucket.gap == 0 and bucket.trial == 0 and now >= bucket.expires and now < bucket.expires + SECOND then
      bucket.seen, bucket.expires, bucket.level, bucket.trial = bucket.expires, bucket.expires + SECOND, 1, 1
    end
  end,

  earliest = function(bucket, n, ahead)
    if now >= bucket.expires or n == 0 then return now end
    if bucket.gap > 0 then return max(now, min(bucket.level + span(bucket, min(n, bucket.size) + ahead), bucket.expires)) end
    if (bucket.trial == 1 and 1 or n) + ahead <= bucket.level then return now end
    return bucket.expires, true
  end,

  take = function(bucket, n, at)
    bucket.spent = bucket.spent + n
    if now >= bucket.expires then return end
    bucket.level = bucket.gap > 0 and max(bucket.level, at - span(bucket, bucket.size)) + span(bucket, n) or bucket.level - n
  end,

  undo = function(bucket, n)
    bucket.spent = max(bucket.spent - n, 0)
    if now < bucket.expires then bucket.level = bucket.gap > 0 and bucket.level - span(bucket, n) or bucket.level + n end
  end,

  -- The API may not give back what a call left unused; its next reply will say.
  adjust = function() end,

  saves = function(bucket, n, time)
    return now >= bucket.expires or bucket.gap == 0 or span(bucket, bucket.size - n) >= time
  end,

  -- report sets the copy from the reply to a call made at a time, unless a later call's reply has set it already.
  -- It returns true if the calls that are booked up to the time `last` are more than the API will take.
  report = function(bucket, at, allowance, last)
    if at < bucket.seen then return false end
    local remaining, size, reset = allowance.remaining, allowance.size, allowance.reset
    local left = remaining - max(bucket.spent - allowance.mark, 0)
    bucket.seen, bucket.trial = at, 0
    if not allowance.refills then
      bucket.gap, bucket.level, bucket.expires = 0, left, now + min(reset, tonumber(ceiling))
      return left < 0
    end
    -- The count is rounded, so half a unit of what is missing may be there.
    local margin = floor(size / 20)
    bucket.gap = max(min(floor(reset * 1000 / (size - remaining - (size - remaining > 1 and 0.5 or 0))), NEVER), 1)
    bucket.size, bucket.level = size - margin, max(at - floor((left - margin) * bucket.gap / 1000), 0)
    bucket.level = min(bucket.level, now + NEVER)
    bucket.expires = min(max(bucket.level + span(bucket, size), now) + 60 * SECOND, now + ceiling)
    return bucket.level - span(bucket, margin + 1) > last
  end,

  remaining = function(bucket)
    if now >= bucket.expires or bucket.trial == 1 then return -1 end
    return max(bucket.gap > 0 and min(floor((now - bucket.level) * 1000 / bucket.gap), bucket.size) or bucket.level, 0)
  end,

  save = function(bucket)
    local raw = format('%d %d %d %d %d %d %d',
      bucket.spent, bucket.seen, bucket.expires, bucket.gap, bucket.size, bucket.level, bucket.trial)
    return raw, max(bucket.expires, now + 600 * SECOND)
  end,
}
