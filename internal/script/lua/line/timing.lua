-- When the waiter at the front may be admitted.
-- luacheck: read globals now slack state

local timing = {}
local BEAT, SOONEST = 40000, 5000

-- all_save reports whether every bucket, or every shared one, saves up what it gains in a time.
local function all_save(list, cost, time, only_shared)
  for _, bucket in ipairs(list) do
    local saves = bucket.algorithm.saves
    if not (only_shared and bucket.keyed) and not (saves and saves(bucket, cost[bucket.limit.unit] or 0, time)) then return false end
  end
  return true
end

-- on_the_beat delays a call to the next beat, if that loses no quota. Calls that
-- go together cost Redis and the worker much less.
function timing.on_the_beat(list, cost, at)
  return at > now and all_save(list, cost, 2 * BEAT) and at + (-at) % BEAT or at
end

-- for_slot is when to look for a free slot. Whoever frees one looks at once, but
-- may be unable to start the waiter whose turn it is.
function timing.for_slot()
  return now + max(floor((state.took or SECOND) / 8), 2 * SOONEST)
end

-- obstacle returns the bucket that keeps a waiter from being admitted now, when to
-- look again, and when it should have room. A bucket of the waiter's own key
-- comes first, since it holds up nobody else. A fourth result of true says that
-- the wait is for a shared limit's steady pace. With no obstacle, the third is the call's time.
function timing.obstacle(list, cost, ahead, skip)
  local shared_at, shared, shared_guess, own_at, own, own_guess = now, nil, false, now, nil, false
  for _, bucket in ipairs(list) do
    if bucket.limit.per ~= skip then
      local n = cost[bucket.limit.unit] or 0
      local t, guess = bucket.algorithm.earliest(bucket, n, n > 0 and ahead[bucket.id] or 0)
      if bucket.algorithm.pays_after and n > 0 and ahead[bucket.id] and bucket.algorithm.earliest(bucket, 1, n) > now + HORIZON then
        -- To go out of turn here would make those ahead wait for all of this one's cost.
        t, guess = max(t, now + PULL_LEAD), true
      end
      if bucket.keyed then
        if t > own_at then own_at, own = t, bucket end
        own_guess = own_guess or guess
      else
        if t > shared_at then shared_at, shared = t, bucket end
        shared_guess = shared_guess or guess
      end
    end
  end
  if own then
    -- Whoever frees a keyed slot has its lanes looked at again.
    if own_guess then return own, min(own.algorithm.release and now + SECOND or own_at, now + NEVER), own_at end
    local booked = min(shared_at - now, HORIZON)
    local lead = min(own.algorithm.level and slack or 3 * SOONEST, HORIZON)
    if lead < HORIZON and all_save(list, cost, HORIZON, true) then lead = HORIZON end
    if own_at - now > min(booked + lead, HORIZON) then
      local early = min(booked + floor(lead / 2), PULL_LEAD + floor(booked / 2))
      return own, min(max(own_at - early, now + SOONEST), now + NEVER), own_at
    end
  end
  if shared_guess and shared.algorithm.release then
    return shared, timing.for_slot(), shared_at
  elseif shared_guess then
    return shared, max(shared_at, now + 3 * SOONEST), shared_at
  elseif shared_at - now > HORIZON then
    return shared, shared_at - PULL_LEAD, shared_at, true
  end
  return nil, nil, max(own_at, shared_at)
end

return timing
