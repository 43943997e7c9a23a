-- Token bucket that gains its whole amount once a period. Stores "tokens step":
-- the level during the step that began then, which a reservation can move ahead.
-- extra: the initial level, or -1 for full.
-- luacheck: read globals now

local function advance(b, time)
  local steps = floor((time - b.step) / b.period)
  if steps > 0 then
    b.tokens, b.step = min(b.tokens + steps * b.amount, b.burst), b.step + steps * b.period
  end
end

local function time_of(b, tokens)
  return max(now, b.step + max(math.ceil((tokens - b.tokens) / b.amount), 0) * b.period)
end

local function adjust(b, n)
  b.tokens = min(b.tokens - n, b.burst)
end

return {
  load = function(b, raw)
    b.initial = tonumber(match(b.limit.extra, '^%S+'))
    b.tokens, b.step = b.burst, now
    if raw then
      local tokens, step = match(raw, '(%S+) (%d+)')
      b.tokens, b.step = tonumber(tokens), tonumber(step)
      advance(b, now)
    elseif b.initial >= 0 then
      b.tokens, b.dirty = b.initial, true
    end
    b.tokens = min(b.tokens, b.burst)
    if b.tokens == b.burst then b.step = max(b.step, now) end
  end,

  earliest = function(b, n, ahead)
    -- What is over the burst must wait for a step after those ahead have gone.
    local after = ahead > 0 and n + ahead > b.burst and time_of(b, min(ahead, b.burst)) + b.period
    return max(time_of(b, n + ahead), after or now)
  end,

  take = function(b, n, at)
    advance(b, at)
    b.tokens = b.tokens - n
  end,

  undo = function(b, n, at)
    if at >= b.step then adjust(b, -n) end
  end,

  adjust = adjust,

  level = function(b)
    return b.step > now and 0 or b.tokens, time_of(b, b.burst)
  end,

  save = function(b)
    return format('%d %d', b.tokens, b.step), time_of(b, b.burst) + (b.initial >= 0 and 86400 * SECOND or 0)
  end,
}
