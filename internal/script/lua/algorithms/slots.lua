-- Concurrency: a sorted set of leases by expiry. A lease is named by its call,
-- so taking or freeing one twice is the same as once.
-- extra: the length of a lease. That of a call whose name begins with "~" is a quarter as long.
-- luacheck: read globals key now state ttl

local function hold(b, id)
  local length = match(b.limit.extra, '^%S+') + 0
  local expires = now + (string.sub(id, 1, 1) == '~' and length / 4 or length)
  b.held = b.held + call('ZADD', b.leases, format('%d', expires), id)
  call('PEXPIRE', b.leases, ttl(now + length))
end

local function release(b, id)
  b.held = b.held - call('ZREM', b.leases, id)
end

return {
  stateless = true,
  exact = true,
  release = release,

  load = function(b)
    b.leases = key.limits(b.id)
    call('ZREMRANGEBYSCORE', b.leases, '-inf', format('%d', now))
    b.held = call('ZCARD', b.leases)
  end,

  -- Nobody knows when a call will end; the guess is that each takes the usual time.
  earliest = function(b, n, ahead)
    local over = b.held + ahead + n - b.burst
    if n == 0 or over <= 0 then return now end
    return now + math.ceil(over / b.burst) * tonumber(state.took or SECOND), true
  end,

  take = function(b, n, _, id)
    if n > 0 then hold(b, id) end
  end,

  renew = function(b, id, retake)
    if not call('ZSCORE', b.leases, id) and not (retake and b.held < b.burst) then return false end
    hold(b, id)
    return true
  end,

  undo = function(b, _, _, id)
    release(b, id)
  end,

  adjust = function() end,

  level = function(b)
    return b.burst - b.held, now
  end,

  save = function() end,
}
