-- Token bucket that gains its whole amount once a period. Stores "tokens step":
-- the level during the step that began at the time `step`. A reservation can move that step into the future.
-- extra: the initial level, or -1 for full.
-- luacheck: read globals now

local function advance(bucket, time)
  local steps = floor((time - bucket.step) / bucket.period)
  if steps > 0 then
    bucket.tokens, bucket.step = min(bucket.tokens + steps * bucket.amount, bucket.burst), bucket.step + steps * bucket.period
  end
end

local function time_of(bucket, tokens)
  return max(now, bucket.step + max(math.ceil((tokens - bucket.tokens) / bucket.amount), 0) * bucket.period)
end

local function adjust(bucket, n)
  bucket.tokens = min(bucket.tokens - n, bucket.burst)
end

return {
  load = function(bucket, raw)
    bucket.initial = tonumber(match(bucket.limit.extra, '^%S+'))
    bucket.tokens, bucket.step = bucket.burst, now
    if raw then
      local tokens, step = match(raw, '(%S+) (%d+)')
      bucket.tokens, bucket.step = tonumber(tokens), tonumber(step)
      advance(bucket, now)
    elseif bucket.initial >= 0 then
      bucket.tokens, bucket.dirty = bucket.initial, true
    end
    bucket.tokens = min(bucket.tokens, bucket.burst)
    if bucket.tokens == bucket.burst then bucket.step = max(bucket.step, now) end
  end,

  earliest = function(bucket, n, ahead)
    -- What is over the burst must wait for a step after those ahead have gone.
    local after = ahead > 0 and n + ahead > bucket.burst and time_of(bucket, min(ahead, bucket.burst)) + bucket.period
    return max(time_of(bucket, n + ahead), after or now)
  end,

  take = function(bucket, n, at)
    advance(bucket, at)
    bucket.tokens = bucket.tokens - n
  end,

  undo = function(bucket, n, at)
    if at >= bucket.step then adjust(bucket, -n) end
  end,

  adjust = adjust,

  level = function(bucket)
    return bucket.step > now and 0 or bucket.tokens, time_of(bucket, bucket.burst)
  end,

  save = function(bucket)
    local raw = format('%d %d', bucket.tokens, bucket.step)
    return raw, time_of(bucket, bucket.burst) + (bucket.initial >= 0 and 86400 * SECOND or 0)
  end,
}
