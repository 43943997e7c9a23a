-- A breaker stops the calls of one scope that is down, blocked or refused, but
-- for a trial now and then. It is checked and charged like a limit. Stores:
--   kind       down, hold or pace while it is closed; else open
--   since      when it closed           next     when the next trial may go
--   trials     how many have gone       excuses  until when failures were the scope's own: NEVER
--   reason     why it closed                     from the first failed trial until it opens, or 0
-- luacheck: read globals now

local FIRST_GAP, LAST_GAP = SECOND, 10 * SECOND
local REMEMBERED = 900 * SECOND -- calls that hang can fail this long after it has opened

local function gap(bucket)
  return min(FIRST_GAP * 2 ^ min(bucket.trials, 10), LAST_GAP)
end

return {
  exact = true,

  load = function(bucket, raw)
    local kind, since, next_trial, trials, at_fault_until, reason = match(raw or 'open 0 0 0 0 -', '(%a+) (%d+) (%d+) (%d+) (%d+) (%S+)')
    bucket.kind, bucket.tripped_at, bucket.next_trial, bucket.trials = kind, since + 0, next_trial + 0, trials + 0
    bucket.at_fault_until, bucket.reason, bucket.tripped = at_fault_until + 0, reason, kind ~= 'open'
    bucket.label = kind == DOWN and BINDS_DOWN or BINDS_COOLDOWN
  end,

  earliest = function(bucket, n, ahead)
    if not bucket.tripped or n == 0 then return now end
    if ahead > 0 then return max(bucket.next_trial, now) + gap(bucket), true end
    return max(bucket.next_trial, now), bucket.next_trial > now
  end,

  take = function(bucket, n, at)
    if not bucket.tripped or n == 0 then return end
    bucket.next_trial = at + gap(bucket)
    bucket.trials = bucket.trials + 1
  end,

  undo = function(bucket, n, at)
    if not bucket.tripped or n == 0 or at < bucket.tripped_at or bucket.trials == 0 then return end
    bucket.trials = bucket.trials - 1
    if bucket.next_trial == at + gap(bucket) then bucket.next_trial = now end
  end,

  adjust = function() end,

  saves = function(bucket)
    return not bucket.tripped
  end,

  -- close lets the first trial go at once, to tell a run of bad tasks from a bad scope.
  trip = function(bucket, kind, reason)
    bucket.kind, bucket.tripped_at, bucket.next_trial, bucket.trials, bucket.reason, bucket.tripped = kind, now, now, 0, reason, true
    bucket.label = kind == DOWN and BINDS_DOWN or BINDS_COOLDOWN
  end,

  confirm = function(bucket)
    bucket.at_fault_until = now + NEVER
  end,

  reset = function(bucket)
    bucket.kind, bucket.tripped, bucket.at_fault_until = 'open', false, min(bucket.at_fault_until, now)
  end,

  save = function(bucket)
    return format('%s %d %d %d %d %s', bucket.kind, bucket.tripped_at, bucket.next_trial, bucket.trials, bucket.at_fault_until, bucket.reason), max(bucket.next_trial, now) + REMEMBERED
  end,
}
