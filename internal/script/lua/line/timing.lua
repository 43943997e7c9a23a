-- Decides whether the waiter at the front can be booked now, and if not, when its puller should look again.
-- luacheck: read globals now slack state

local timing = {}
-- Calls are gathered on multiples of BEAT. No puller is told to look again sooner than SOONEST.
local BEAT, SOONEST = 40000, 5000

-- all_save reports whether every bucket in a list, or every shared one, stores up what it gains in a time.
-- A call can then be that much later, and no quota is lost.
local function all_save(list, cost, time, only_shared)
  for _, bucket in ipairs(list) do
    if not (only_shared and bucket.keyed) then
      local saves = bucket.algorithm.saves
      if not saves or not saves(bucket, cost[bucket.limit.unit] or 0, time) then return false end
    end
  end
  return true
end

-- on_the_beat delays a call's time to the next beat, if that loses no quota. Calls that
-- go together cost Redis and the worker much less.
function timing.on_the_beat(list, cost, at)
  return at > now and all_save(list, cost, 2 * BEAT) and at + (-at) % BEAT or at
end

-- for_slot is when to look for a free slot. The process that frees a slot pulls at once,
-- but the waiter whose turn it is may be another process's.
function timing.for_slot()
  return now + max(floor((state.took or SECOND) / 8), 2 * SOONEST)
end

-- earliest returns when a bucket has room for a cost, after what is ahead of it, and whether that time is a guess.
local function earliest(bucket, cost, ahead)
  local amount = cost[bucket.limit.unit] or 0
  local time, guess = bucket.algorithm.earliest(bucket, amount, amount > 0 and ahead[bucket.id] or 0)
  local delays_those_ahead = bucket.algorithm.pays_after and amount > 0 and ahead[bucket.id]
  if delays_those_ahead and bucket.algorithm.earliest(bucket, 1, amount) > now + HORIZON then
    -- If this call went out of turn, the waiters ahead of it would have to wait for all of its cost.
    return max(time, now + PULL_LEAD), true
  end
  return time, guess
end

-- keyed_look returns when to look again at a waiter that its keyed bucket keeps from being booked now, or nil if it can be.
-- Booking a call for a keyed bucket's time holds the shared limits until then, so it is done only shortly before.
local function keyed_look(keyed, keyed_at, shared_at, list, cost)
  local shared_wait = min(shared_at - now, HORIZON)
  local lead = min(keyed.algorithm.level and slack or 3 * SOONEST, HORIZON)
  if lead < HORIZON and all_save(list, cost, HORIZON, true) then lead = HORIZON end
  if keyed_at - now <= min(shared_wait + lead, HORIZON) then return nil end
  local early = min(shared_wait + floor(lead / 2), PULL_LEAD + floor(shared_wait / 2))
  return min(max(keyed_at - early, now + SOONEST), now + NEVER)
end

-- obstacle finds the bucket that keeps a waiter from being booked now. ahead maps a bucket's ID to the cost that goes
-- first, and limits whose key is skipped_key are left out. A bucket that parks is named before a shared one, since
-- waiting for it holds up nobody else. The results are:
--   1. that bucket, or nil if the waiter can be booked
--   2. when to look again
--   3. when the bucket should have room, or with no obstacle the call's time
--   4. true if the wait is only for a shared limit's steady rate
function timing.obstacle(list, cost, ahead, skipped_key)
  local shared, shared_at, shared_guess = nil, now, false
  local keyed, keyed_at, keyed_guess = nil, now, false
  for _, bucket in ipairs(list) do
    if bucket.limit.per ~= skipped_key then
      local time, guess = earliest(bucket, cost, ahead)
      if bucket.parks then
        if time > keyed_at then keyed, keyed_at = bucket, time end
        keyed_guess = keyed_guess or guess
      else
        if time > shared_at then shared, shared_at = bucket, time end
        shared_guess = shared_guess or guess
      end
    end
  end

  if keyed and keyed_guess then
    -- Freeing a keyed slot makes its bucket due at once, so a look a second is only a safeguard.
    return keyed, min(keyed.algorithm.release and now + SECOND or keyed_at, now + NEVER), keyed_at
  end
  local look = keyed and keyed_look(keyed, keyed_at, shared_at, list, cost)
  if look then return keyed, look, keyed_at end
  if shared_guess and shared.algorithm.release then return shared, timing.for_slot(), shared_at end
  if shared_guess then return shared, max(shared_at, now + 3 * SOONEST), shared_at end
  if shared_at - now > HORIZON then return shared, shared_at - PULL_LEAD, shared_at, true end
  return nil, nil, max(keyed_at, shared_at)
end

return timing
