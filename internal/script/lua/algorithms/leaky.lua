-- Leaky bucket: calls are evenly spaced, each by its own cost. Stores
-- "free amount period": when the next call may go, at the rate then in force.
-- extra: how many units may queue.
-- luacheck: read globals muldiv now

local function span(b, n)
  local q, r = muldiv(n, b.period, b.amount)
  return min(r > 0 and q + 1 or q, NEVER)
end

local function queue(b)
  return tonumber(match(b.limit.extra, '^%S+'))
end

return {
  unbounded = true,
  pays_after = true,
  queue = queue,

  load = function(b, raw)
    b.free = now
    if not raw then return end
    local free, amount, period = match(raw, '(%d+) (%d+) (%d+)')
    b.free, amount, period = max(tonumber(free), now), tonumber(amount), tonumber(period)
    if amount ~= b.amount or period ~= b.period then
      b.free = now + min(math.ceil((b.free - now) * (amount / period) / (b.amount / b.period)), NEVER)
      b.dirty = true
    end
  end,

  earliest = function(b, _, ahead)
    return b.free + span(b, ahead)
  end,

  overflows = function(b)
    return b.free - now > queue(b) * span(b, 1)
  end,

  take = function(b, n, at)
    b.free = max(b.free, at) + span(b, n)
  end,

  undo = function(b, n, at)
    if b.free == at + span(b, n) then b.free = max(at, now) end
  end,

  adjust = function(b, n)
    if n > 0 then b.free = b.free + span(b, n) else b.free = max(b.free - span(b, -n), now) end
  end,

  level = function(b)
    return b.free > now and 0 or 1, b.free
  end,

  save = function(b)
    return format('%d %d %d', min(b.free, now + NEVER), b.amount, b.period), b.free
  end,
}
