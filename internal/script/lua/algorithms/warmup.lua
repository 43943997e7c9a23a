-- Token bucket that starts cold: at a third of its rate, with no burst. Time
-- spent on calls warms it and idle time cools it. Stores "paid heat": when the
-- calls so far are paid for, and how much of the warm-up has been done. Then
-- "at paid heat": the time of the last call, and the two as they were before it.
-- extra: the length of the warm-up.
-- luacheck: read globals muldiv now

local function span(b, n)
  local q, r = muldiv(n, b.period, b.amount)
  return r > 0 and q + 1 or q
end

local function slowed(b, n)
  return (muldiv(span(b, n), 3 * b.length, b.length + 2 * b.heat))
end

local function burst(b)
  return max((muldiv(b.burst, b.heat, b.length)), 1)
end

local function cool(b, time)
  if time > b.paid then b.heat, b.paid = max(b.heat - (time - b.paid), 0), time end
end

local function adjust(b, n)
  b.last = ''
  if n > 0 then b.paid = b.paid + slowed(b, n) else b.paid = max(b.paid - span(b, -n), now) end
end

return {
  pays_after = true,

  load = function(b, raw)
    b.length = tonumber(match(b.limit.extra, '^%S+'))
    local paid, heat = match(raw or '0 0', '(%d+) (%d+)')
    b.paid, b.heat = tonumber(paid), min(tonumber(heat), b.length)
    b.last = match(raw or '', '^%d+ %d+( .*)') or ''
    cool(b, now)
  end,

  earliest = function(b, n, ahead)
    return max(now, b.paid + slowed(b, ahead) - muldiv(max(burst(b) - n, 0), b.period, b.amount))
  end,

  take = function(b, n, at)
    b.last = format(' %d %d %d', at, b.paid, b.heat)
    cool(b, at)
    local cost = slowed(b, n)
    b.paid, b.heat = min(b.paid + cost, now + NEVER), min(b.heat + cost, b.length)
  end,

  undo = function(b, n, at)
    local last, paid, heat = match(b.last, '(%d+) (%d+) (%d+)')
    if last and last + 0 == at then
      b.paid, b.heat, b.last = paid + 0, heat + 0, ''
      cool(b, now)
    elseif at >= now and b.paid <= at + slowed(b, n) then
      adjust(b, -n)
    end
  end,

  adjust = adjust,

  level = function(b)
    local owed, r = muldiv(b.paid - now, b.amount, b.period)
    return burst(b) - owed - (r > 0 and 1 or 0), b.paid
  end,

  save = function(b)
    return format('%d %d%s', min(b.paid, now + NEVER), b.heat, b.last), b.paid + b.heat
  end,
}
