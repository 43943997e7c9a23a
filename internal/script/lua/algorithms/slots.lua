-- Concurrency: a sorted set of leases by expiry. A lease is named by its call,
-- so taking or freeing one twice is the same as once.
-- extra: the length of a lease. A call whose ID begins with SHORT_LEASE_PREFIX has a shorter one.
-- luacheck: read globals key now state ttl

-- hold leases a slot for the usual length, or until a time. The set outlasts the jobs' leases; see parts/jobs.lua.
local function hold(bucket, id, expires)
  local length = match(bucket.limit.extra, '^%S+') + 0
  expires = expires or now + (string.sub(id, 1, 1) == SHORT_LEASE_PREFIX and SHORT_SLOT_LEASE or length)
  bucket.held = bucket.held + call('ZADD', bucket.leases, format('%d', expires), id)
  call('PEXPIRE', bucket.leases, ttl(max(now + length, (state.jobs_until or 0) + 0)))
end

local function release(bucket, id)
  bucket.held = bucket.held - call('ZREM', bucket.leases, id)
end

return {
  stateless = true,
  exact = true,
  hold = hold,
  release = release,

  load = function(bucket)
    bucket.leases = key.limits(bucket.id)
    call('ZREMRANGEBYSCORE', bucket.leases, '-inf', format('%d', now))
    bucket.held = call('ZCARD', bucket.leases)
  end,

  -- Nobody knows when a call will end; the guess is that each takes the usual time.
  earliest = function(bucket, n, ahead)
    local over = bucket.held + ahead + n - bucket.burst
    if n == 0 or over <= 0 then return now end
    return now + math.ceil(over / bucket.burst) * tonumber(state.took or SECOND), true
  end,

  take = function(bucket, n, _, id)
    if n > 0 then hold(bucket, id) end
  end,

  renew = function(bucket, id, retake)
    if not call('ZSCORE', bucket.leases, id) and not (retake and bucket.held < bucket.burst) then return false end
    hold(bucket, id)
    return true
  end,

  undo = function(bucket, _, _, id)
    release(bucket, id)
  end,

  adjust = function() end,

  level = function(bucket)
    return bucket.burst - bucket.held, now
  end,

  save = function() end,
}
