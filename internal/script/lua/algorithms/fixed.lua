-- Fixed window. Stores "start end used debt" for the newest window that was
-- charged; debt is an overrun that the next window pays.
-- extra: one offset from the epoch for evenly spaced windows, or a list of the
-- calendar's boundaries around now.
-- luacheck: read globals head now

local function window(b, time)
  local bounds = b.limit.bounds
  if #bounds == 1 then
    local start = time - (time + bounds[1]) % b.period
    return start, start + b.period
  end
  -- The calendar follows Redis's own clock, without the skew.
  for i = 2, #bounds do
    if time - head.skew < bounds[i] then return bounds[i - 1] + head.skew, bounds[i] + head.skew end
  end
  return b.stop, b.stop + b.period
end

local function advance(b, time)
  if time < b.stop then return end
  local start, stop = window(b, time)
  b.used = start <= b.stop and b.debt or 0
  b.start, b.stop, b.debt = start, stop, 0
end

local function refund(b, n, at)
  if at and at < b.start then return end
  b.used, b.debt = max(b.used - n, 0), max(b.debt - n, 0)
end

return {
  load = function(b, raw)
    local l = b.limit
    if not l.bounds then
      l.bounds = {}
      for n in string.gmatch(match(l.extra, '^%S+'), '%d+') do l.bounds[#l.bounds + 1] = tonumber(n) end
    end
    local start, stop, used, debt = match(raw or '0 0 0 0', '(%d+) (%d+) (%d+) (%d+)')
    b.start, b.stop, b.used, b.debt = tonumber(start), tonumber(stop), tonumber(used), tonumber(debt)
    advance(b, now)
  end,

  earliest = function(b, n, ahead)
    local total = n + ahead
    if b.used + total <= b.amount then return max(now, b.start) end
    local spill = b.used + ahead > b.amount and total or n
    local later = floor(max(b.debt + spill - 1, 0) / b.amount)
    local bounds = b.limit.bounds
    -- Only the next calendar window is sure to be among the boundaries given.
    return b.stop + later * b.period, #bounds > 1 and (later > 0 or b.start > now)
  end,

  take = function(b, n, at)
    advance(b, at)
    b.used = b.used + n
  end,

  undo = refund,

  adjust = function(b, n, at)
    if n < 0 then return refund(b, -n, at) end
    b.used = b.used + n
    b.debt = min(b.debt + min(n, max(b.used - b.amount, 0)), b.amount)
  end,

  level = function(b)
    return b.start > now and 0 or b.amount - b.used, b.used > 0 and b.stop or now
  end,

  save = function(b)
    return format('%d %d %d %d', b.start, b.stop, b.used, b.debt), b.stop + (b.debt > 0 and 2 * b.period or 0)
  end,
}
