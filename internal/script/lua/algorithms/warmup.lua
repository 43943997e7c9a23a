-- Token bucket that starts cold: at a third of its rate, with no burst. Time
-- spent on calls warms it and idle time cools it. Stores "paid heat": when the
-- calls so far are paid for, and how much of the warm-up has been done. Then
-- "at paid heat": the time of the last call, and the two as they were before it.
-- extra: the length of the warm-up.
-- luacheck: read globals muldiv now

local function span(bucket, n)
  local q, r = muldiv(n, bucket.period, bucket.amount)
  return r > 0 and q + 1 or q
end

local function slowed(bucket, n)
  return (muldiv(span(bucket, n), 3 * bucket.length, bucket.length + 2 * bucket.heat))
end

local function burst(bucket)
  return max((muldiv(bucket.burst, bucket.heat, bucket.length)), 1)
end

local function cool(bucket, time)
  if time > bucket.paid then bucket.heat, bucket.paid = max(bucket.heat - (time - bucket.paid), 0), time end
end

local function adjust(bucket, n)
  bucket.last = ''
  if n > 0 then bucket.paid = bucket.paid + slowed(bucket, n) else bucket.paid = max(bucket.paid - span(bucket, -n), now) end
end

return {
  pays_after = true,

  load = function(bucket, raw)
    bucket.length = tonumber(match(bucket.limit.extra, '^%S+'))
    local paid, heat = match(raw or '0 0', '(%d+) (%d+)')
    bucket.paid, bucket.heat = tonumber(paid), min(tonumber(heat), bucket.length)
    bucket.last = match(raw or '', '^%d+ %d+( .*)') or ''
    cool(bucket, now)
  end,

  earliest = function(bucket, n, ahead)
    return max(now, bucket.paid + slowed(bucket, ahead) - muldiv(max(burst(bucket) - n, 0), bucket.period, bucket.amount))
  end,

  take = function(bucket, n, at)
    bucket.last = format(' %d %d %d', at, bucket.paid, bucket.heat)
    cool(bucket, at)
    local cost = slowed(bucket, n)
    bucket.paid, bucket.heat = min(bucket.paid + cost, now + NEVER), min(bucket.heat + cost, bucket.length)
  end,

  undo = function(bucket, n, at)
    local last, paid, heat = match(bucket.last, '(%d+) (%d+) (%d+)')
    if last and last + 0 == at then
      bucket.paid, bucket.heat, bucket.last = paid + 0, heat + 0, ''
      cool(bucket, now)
    elseif at >= now and bucket.paid <= at + slowed(bucket, n) then
      adjust(bucket, -n)
    end
  end,

  adjust = adjust,

  level = function(bucket)
    local owed, r = muldiv(bucket.paid - now, bucket.amount, bucket.period)
    return burst(bucket) - owed - (r > 0 and 1 or 0), bucket.paid
  end,

  save = function(bucket)
    return format('%d %d%s', min(bucket.paid, now + NEVER), bucket.heat, bucket.last), bucket.paid + bucket.heat
  end,
}
