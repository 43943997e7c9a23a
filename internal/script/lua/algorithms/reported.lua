-- A copy of the API's own count for one unit, taken from its replies' headers
-- and charged for every call since. Stores:
--   spent    all that we have charged, against which a call's mark is compared
--   seen     the time of the call whose reply this follows
--   expires  when the copy stops counting
--   gap      nanoseconds for the API to refill one unit, or 0 for a window
--   size     the most that the API's bucket holds, less a margin
--   level    for a bucket, the time at which it is empty; for a window, what is left
--   trial    1 after a window has ended and until a reply tells of the next
-- luacheck: read globals ceiling now

local function span(b, n)
  return min(floor(n * b.gap / 1000), NEVER)
end

return {
  load = function(b, raw)
    local spent, seen, expires, gap, size, level, trial =
      match(raw or '0 0 0 0 0 0 0', '(%d+) (%d+) (%d+) (%d+) (%d+) (%S+) (%d)')
    b.spent, b.seen, b.expires, b.gap = tonumber(spent), tonumber(seen), tonumber(expires), tonumber(gap)
    b.size, b.level, b.trial = tonumber(size), tonumber(level), tonumber(trial)
    -- "Reset" need not mean that all is back, so one call goes first to see.
    if b.gap == 0 and b.trial == 0 and now >= b.expires and now < b.expires + SECOND then
      b.seen, b.expires, b.level, b.trial = b.expires, b.expires + SECOND, 1, 1
    end
  end,

  earliest = function(b, n, ahead)
    if now >= b.expires or n == 0 then return now end
    if b.gap > 0 then return max(now, min(b.level + span(b, min(n, b.size) + ahead), b.expires)) end
    if (b.trial == 1 and 1 or n) + ahead <= b.level then return now end
    return b.expires, true
  end,

  take = function(b, n, at)
    b.spent = b.spent + n
    if now >= b.expires then return end
    b.level = b.gap > 0 and max(b.level, at - span(b, b.size)) + span(b, n) or b.level - n
  end,

  undo = function(b, n)
    b.spent = max(b.spent - n, 0)
    if now < b.expires then b.level = b.gap > 0 and b.level - span(b, n) or b.level + n end
  end,

  -- The API may not give back what a call left unused; its next reply will say.
  adjust = function() end,

  saves = function(b, n, time)
    return now >= b.expires or b.gap == 0 or span(b, b.size - n) >= time
  end,

  -- report takes a reply's word, unless that of a later call is already in. It
  -- returns true if calls reserved up to `last` are more than the API will take.
  report = function(b, at, allowance, last)
    if at < b.seen then return false end
    local remaining, size, reset = allowance.remaining, allowance.size, allowance.reset
    local left = remaining - max(b.spent - allowance.mark, 0)
    b.seen, b.trial = at, 0
    if not allowance.refills then
      b.gap, b.level, b.expires = 0, left, now + min(reset, tonumber(ceiling))
      return left < 0
    end
    -- The count is rounded, so half a unit of what is missing may be there.
    local margin = floor(size / 20)
    b.gap = max(min(floor(reset * 1000 / (size - remaining - (size - remaining > 1 and 0.5 or 0))), NEVER), 1)
    b.size, b.level = size - margin, max(at - floor((left - margin) * b.gap / 1000), 0)
    b.level = min(b.level, now + NEVER)
    b.expires = min(max(b.level + span(b, size), now) + 60 * SECOND, now + ceiling)
    return b.level - span(b, margin + 1) > last
  end,

  remaining = function(b)
    if now >= b.expires or b.trial == 1 then return -1 end
    return max(b.gap > 0 and min(floor((now - b.level) * 1000 / b.gap), b.size) or b.level, 0)
  end,

  save = function(b)
    return format('%d %d %d %d %d %d %d', b.spent, b.seen, b.expires, b.gap, b.size, b.level, b.trial),
      max(b.expires, now + 600 * SECOND)
  end,
}
