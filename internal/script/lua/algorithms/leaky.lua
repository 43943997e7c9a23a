-- Leaky bucket: calls are evenly spaced, each by its own cost. Stores
-- "free amount period": when the next call may go, at the rate then in force.
-- extra: how many units may queue.
-- luacheck: read globals muldiv now

local function span(bucket, n)
  local q, r = muldiv(n, bucket.period, bucket.amount)
  return min(r > 0 and q + 1 or q, NEVER)
end

local function queue(bucket)
  return tonumber(match(bucket.limit.extra, '^%S+'))
end

return {
  unbounded = true,
  pays_after = true,
  queue = queue,

  load = function(bucket, raw)
    bucket.free = now
    if not raw then return end
    local free, amount, period = match(raw, '(%d+) (%d+) (%d+)')
    bucket.free, amount, period = max(tonumber(free), now), tonumber(amount), tonumber(period)
    if amount ~= bucket.amount or period ~= bucket.period then
      bucket.free = now + min(math.ceil((bucket.free - now) * (amount / period) / (bucket.amount / bucket.period)), NEVER)
      bucket.dirty = true
    end
  end,

  earliest = function(bucket, _, ahead)
    return bucket.free + span(bucket, ahead)
  end,

  overflows = function(bucket)
    return bucket.free - now > queue(bucket) * span(bucket, 1)
  end,

  take = function(bucket, n, at)
    bucket.free = max(bucket.free, at) + span(bucket, n)
  end,

  undo = function(bucket, n, at)
    if bucket.free == at + span(bucket, n) then bucket.free = max(at, now) end
  end,

  adjust = function(bucket, n)
    if n > 0 then bucket.free = bucket.free + span(bucket, n) else bucket.free = max(bucket.free - span(bucket, -n), now) end
  end,

  level = function(bucket)
    return bucket.free > now and 0 or 1, bucket.free
  end,

  save = function(bucket)
    return format('%d %d %d', min(bucket.free, now + NEVER), bucket.amount, bucket.period), bucket.free
  end,
}
