-- A tripped breaker stops the calls of one scope, but for a trial now and then. It is checked and charged like a limit.
-- It stores "kind tripped_at next_trial trials at_fault_until reason":
--   kind            the kind of bad reply that tripped it, or NOT_TRIPPED
--   tripped_at      when it last tripped
--   next_trial      when the next trial may go
--   trials          how many trials have gone since it tripped
--   at_fault_until  calls that began before this time failed by the scope's fault. It is 0 until a trial
--                   has failed, then far in the future, and once the breaker is reset the time of that
--   reason          why it tripped
-- luacheck: read globals now

local NOT_TRIPPED = 'open' -- as every release stores it
local FIRST_GAP, LAST_GAP = SECOND, 10 * SECOND
local VOID_GAP = SECOND / 20 -- the gap after a trial that has shown nothing
local REMEMBERED = 900 * SECOND -- a call that hangs can fail this long after the breaker was reset

-- gap is the time from one trial to the next, which doubles.
local function gap(breaker)
  return min(FIRST_GAP * 2 ^ min(breaker.trials, 10), LAST_GAP)
end

local function set_kind(breaker, kind)
  breaker.kind, breaker.tripped = kind, kind ~= NOT_TRIPPED
  breaker.label = kind == DOWN and BINDS_DOWN or BINDS_COOLDOWN
end

return {
  exact = true,

  load = function(breaker, raw)
    local kind, tripped_at, next_trial, trials, at_fault_until, reason =
      match(raw or NOT_TRIPPED .. ' 0 0 0 0 -', '(%a+) (%d+) (%d+) (%d+) (%d+) (%S+)')
    set_kind(breaker, kind)
    breaker.tripped_at, breaker.next_trial, breaker.trials = tripped_at + 0, next_trial + 0, trials + 0
    breaker.at_fault_until, breaker.reason = at_fault_until + 0, reason
  end,

  earliest = function(breaker, n, ahead)
    if not breaker.tripped or n == 0 then return now end
    if ahead > 0 then return max(breaker.next_trial, now) + gap(breaker), true end
    return max(breaker.next_trial, now), breaker.next_trial > now
  end,

  take = function(breaker, n, at)
    if not breaker.tripped or n == 0 then return end
    breaker.next_trial = at + gap(breaker)
    breaker.trials = breaker.trials + 1
  end,

  undo = function(breaker, n, at)
    if not breaker.tripped or n == 0 or at < breaker.tripped_at or breaker.trials == 0 then return end
    breaker.trials = breaker.trials - 1
    if breaker.next_trial == at + gap(breaker) then breaker.next_trial = now end
  end,

  adjust = function() end,

  saves = function(breaker)
    return not breaker.tripped
  end,

  -- trip lets the first trial go at once, to tell a run of bad tasks from a bad scope.
  trip = function(breaker, kind, reason)
    set_kind(breaker, kind)
    breaker.tripped_at, breaker.next_trial, breaker.trials, breaker.reason = now, now, 0, reason
  end,

  void_trial = function(breaker)
    breaker.next_trial, breaker.trials = min(breaker.next_trial, now + VOID_GAP), max(breaker.trials - 1, 0)
  end,

  -- confirm records that the fault is the scope's, and no task's.
  confirm = function(breaker)
    breaker.at_fault_until = now + NEVER
  end,

  reset = function(breaker)
    breaker.kind, breaker.tripped = NOT_TRIPPED, false
    breaker.at_fault_until = min(breaker.at_fault_until, now)
  end,

  save = function(breaker)
    local raw = format('%s %d %d %d %d %s',
      breaker.kind, breaker.tripped_at, breaker.next_trial, breaker.trials, breaker.at_fault_until, breaker.reason)
    return raw, max(breaker.next_trial, now) + REMEMBERED
  end,
}
