-- Token bucket. Stores "tokens fraction time amount period": the level is
-- tokens + fraction/period, and is negative while calls are reserved ahead.
-- While a call is booked for later than this bucket required, "late_until headroom" follows; see note_late_booking.
-- extra: the initial level, or -1 for full.
-- luacheck: read globals muldiv now state

local function refill(bucket, elapsed, amount, period)
  local gained, fraction = muldiv(elapsed, amount, period)
  fraction = fraction + bucket.fraction
  if fraction >= period then gained, fraction = gained + 1, fraction - period end
  bucket.tokens, bucket.fraction = bucket.tokens + gained, fraction
end

local function clamp(bucket)
  if bucket.tokens >= bucket.burst then bucket.tokens, bucket.fraction = bucket.burst, 0 end
end

local function time_of(bucket, tokens)
  if tokens <= bucket.tokens then return now end
  local q, r = muldiv(tokens - bucket.tokens, bucket.period, bucket.amount)
  return now + q - floor((bucket.fraction - r) / bucket.amount)
end

local function initial(limit)
  limit.initial = limit.initial or tonumber(match(limit.extra, '^%S+'))
  return limit.initial
end

local function load_new(bucket)
  bucket.tokens, bucket.fraction = bucket.burst, 0
  -- A bucket that is not stored was full. But after the burst was raised, it was full only to the old
  -- burst, and has filled from there. The state's "LIMIT:floor" has that level, and since when.
  local floor_mark = state[bucket.limit.name .. ':floor']
  if initial(bucket.limit) >= 0 then
    bucket.tokens, bucket.dirty = bucket.limit.initial, true
  elseif floor_mark then
    local since, level = match(floor_mark, '(%d+) (%d+)')
    bucket.tokens = tonumber(level)
    refill(bucket, max(now - since, 0), bucket.amount, bucket.period)
  end
end

-- A late booking is for a time after the bucket has room, as when another limit binds. The bucket may be
-- nearly full by then, so that a refund for an earlier call would overflow, and wipe out the late booking's cost.
--   late_until  the time of the last late booking
--   headroom    how long the bucket is from full just before a late booking: the shortest such time
local function note_late_booking(bucket, at)
  local headroom = max(time_of(bucket, bucket.burst) - 1 - at, 0) -- time_of rounds up
  bucket.headroom = bucket.late_until > now and min(headroom, bucket.headroom) or headroom
  bucket.late_until = max(bucket.late_until, at)
end

-- use_headroom fits a cancelled call's refund into the headroom. It returns the part that
-- could overflow, as the time in which the bucket gains that much.
local function use_headroom(bucket, n, at)
  if bucket.late_until <= max(at, now) then return 0 end
  local refund = muldiv(n, bucket.period, bucket.amount) + 1
  -- The call left the bucket n short of its burst, so no more can overflow than the bucket gains afterwards.
  local overflow = min(max(refund - bucket.headroom, 0), bucket.late_until - at)
  bucket.headroom = max(bucket.headroom - (refund - overflow), 0)
  return overflow
end

-- give_back adds n tokens, less what the bucket gains in a time.
local function give_back(bucket, n, less_time)
  local gained, fraction = muldiv(less_time, bucket.amount, bucket.period)
  if gained >= n then return end
  bucket.tokens, bucket.fraction = bucket.tokens + n - gained, bucket.fraction - fraction
  if bucket.fraction < 0 then bucket.tokens, bucket.fraction = bucket.tokens - 1, bucket.fraction + bucket.period end
end

return {
  load = function(bucket, raw)
    bucket.late_until = 0
    if not raw then
      load_new(bucket)
      return clamp(bucket)
    end
    local tokens, fraction, at, amount, period, late_until, headroom = match(raw, '(%S+) (%d+) (%d+) (%d+) (%d+) ?(%d*) ?(%d*)')
    if late_until ~= '' then bucket.late_until, bucket.headroom = late_until + 0, headroom + 0 end
    bucket.tokens, bucket.fraction, amount, period = tonumber(tokens), tonumber(fraction), tonumber(amount), tonumber(period)
    local elapsed = max(now - at, 0)
    if amount == bucket.amount and period == bucket.period then
      refill(bucket, elapsed, amount, period)
    elseif amount / period < bucket.amount / bucket.period then
      -- The rate changed at some moment since; the slower one counts until now.
      refill(bucket, elapsed, amount, period)
      bucket.fraction, bucket.dirty = muldiv(bucket.fraction, bucket.period, period), true
    else
      bucket.fraction, bucket.dirty = muldiv(bucket.fraction, bucket.period, period), true
      refill(bucket, elapsed, bucket.amount, bucket.period)
    end
    clamp(bucket)
  end,

  earliest = function(bucket, n, ahead)
    return time_of(bucket, n + ahead)
  end,

  take = function(bucket, n, at)
    if at > now and n > 0 then
      if at > time_of(bucket, n) then note_late_booking(bucket, at) end
      -- What the bucket would gain beyond its burst before the call is lost, and cannot be spent.
      local q, r = muldiv(at - now, bucket.amount, bucket.period)
      local tokens, fraction = bucket.burst - q, 0
      if r > 0 then tokens, fraction = tokens - 1, bucket.period - r end
      if bucket.tokens > tokens or bucket.tokens == tokens and bucket.fraction > fraction then
        bucket.tokens, bucket.fraction = tokens, fraction
      end
    end
    bucket.tokens = bucket.tokens - n
  end,

  undo = function(bucket, n, at)
    local overflow = use_headroom(bucket, n, at)
    -- A level below zero is reservations that were spaced behind this call. They keep their times.
    local q, r = muldiv(max(at - now, 0), bucket.amount, bucket.period)
    local spaced_behind = max(-(bucket.tokens + q + floor((bucket.fraction + r) / bucket.period)), 0)
    -- Without a past call, what the bucket has gained since might have been over its burst too.
    give_back(bucket, n - spaced_behind, max(overflow, now - at))
    clamp(bucket)
  end,

  adjust = function(bucket, n)
    bucket.tokens = bucket.tokens - n
    clamp(bucket)
  end,

  saves = function(bucket, n, time)
    return (bucket.burst - n) * bucket.period >= time * bucket.amount
  end,

  level = function(bucket)
    return bucket.tokens, time_of(bucket, bucket.burst)
  end,

  save = function(bucket)
    local expires = time_of(bucket, bucket.burst)
    -- Forgetting this bucket would send it back to its initial level.
    if initial(bucket.limit) >= 0 then expires = expires + 86400 * SECOND end
    local raw = format('%d %d %d %d %d', bucket.tokens, bucket.fraction, now, bucket.amount, bucket.period)
    if bucket.late_until > now then raw = format('%s %d %d', raw, bucket.late_until, bucket.headroom) end
    return raw, expires
  end,
}
