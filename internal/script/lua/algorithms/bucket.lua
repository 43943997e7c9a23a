-- Token bucket. Stores "tokens fraction time amount period": the level is
-- tokens + fraction/period, and is negative while calls are reserved ahead.
-- extra: the initial level, or -1 for full.
-- luacheck: read globals muldiv now state

local function refill(b, elapsed, amount, period)
  local gained, fraction = muldiv(elapsed, amount, period)
  fraction = fraction + b.fraction
  if fraction >= period then gained, fraction = gained + 1, fraction - period end
  b.tokens, b.fraction = b.tokens + gained, fraction
end

local function clamp(b)
  if b.tokens >= b.burst then b.tokens, b.fraction = b.burst, 0 end
end

local function time_of(b, tokens)
  if tokens <= b.tokens then return now end
  local q, r = muldiv(tokens - b.tokens, b.period, b.amount)
  return now + q - floor((b.fraction - r) / b.amount)
end

local function initial(l)
  l.initial = l.initial or tonumber(match(l.extra, '^%S+'))
  return l.initial
end

local function load_new(b)
  b.tokens, b.fraction = b.burst, 0
  -- After a burst was raised, idle keys were full only to the old one.
  local floor_mark = state[b.limit.name .. ':floor']
  if initial(b.limit) >= 0 then
    b.tokens, b.dirty = b.limit.initial, true
  elseif floor_mark then
    local since, level = match(floor_mark, '(%d+) (%d+)')
    b.tokens = tonumber(level)
    refill(b, max(now - since, 0), b.amount, b.period)
  end
end

return {
  load = function(b, raw)
    if not raw then
      load_new(b)
      return clamp(b)
    end
    local tokens, fraction, at, amount, period = match(raw, '(%S+) (%d+) (%d+) (%d+) (%d+)')
    b.tokens, b.fraction, amount, period = tonumber(tokens), tonumber(fraction), tonumber(amount), tonumber(period)
    local elapsed = max(now - at, 0)
    if amount == b.amount and period == b.period then
      refill(b, elapsed, amount, period)
    elseif amount / period < b.amount / b.period then
      -- The rate changed at some moment since; the slower one counts until now.
      refill(b, elapsed, amount, period)
      b.fraction, b.dirty = muldiv(b.fraction, b.period, period), true
    else
      b.fraction, b.dirty = muldiv(b.fraction, b.period, period), true
      refill(b, elapsed, b.amount, b.period)
    end
    clamp(b)
  end,

  earliest = function(b, n, ahead)
    return time_of(b, n + ahead)
  end,

  take = function(b, n, at)
    if at > now and n > 0 then
      -- What would spill over the brim before the call is not there to spend.
      local q, r = muldiv(at - now, b.amount, b.period)
      local tokens, fraction = b.burst - q, 0
      if r > 0 then tokens, fraction = tokens - 1, b.period - r end
      if b.tokens > tokens or b.tokens == tokens and b.fraction > fraction then
        b.tokens, b.fraction = tokens, fraction
      end
    end
    b.tokens = b.tokens - n
  end,

  undo = function(b, n, at)
    if at >= now then
      -- Later reservations were spaced behind this one, and keep their times.
      local q, r = muldiv(at - now, b.amount, b.period)
      n = n + min(b.tokens + q + floor((b.fraction + r) / b.period), 0)
      b.tokens = b.tokens + max(n, 0)
    else
      -- A level below zero is reservations that were spaced behind this call, and they keep their times too.
      n = n + min(b.tokens, 0)
      -- What the bucket has gained since might have spilled, had the call not made room.
      local gained, fraction = muldiv(now - at, b.amount, b.period)
      if gained < n then
        b.tokens, b.fraction = b.tokens + n - gained, b.fraction - fraction
        if b.fraction < 0 then b.tokens, b.fraction = b.tokens - 1, b.fraction + b.period end
      end
    end
    clamp(b)
  end,

  adjust = function(b, n)
    b.tokens = b.tokens - n
    clamp(b)
  end,

  saves = function(b, n, time)
    return (b.burst - n) * b.period >= time * b.amount
  end,

  level = function(b)
    return b.tokens, time_of(b, b.burst)
  end,

  save = function(b)
    local expires = time_of(b, b.burst)
    -- Forgetting this bucket would send it back to its initial level.
    if initial(b.limit) >= 0 then expires = expires + 86400 * SECOND end
    return format('%d %d %d %d %d', b.tokens, b.fraction, now, b.amount, b.period), expires
  end,
}
