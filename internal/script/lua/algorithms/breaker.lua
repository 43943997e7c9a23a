-- A breaker stops the calls of one scope that is down, blocked or refused, but
-- for a trial now and then. It is checked and charged like a limit. Stores:
--   kind       down, hold or pace while it is closed; else open
--   since      when it closed           next     when the next trial may go
--   trials     how many have gone       excuses  until when failures were the scope's own: NEVER
--   reason     why it closed                     from the first failed trial until it opens, or 0
-- luacheck: read globals now

local FIRST_GAP, LAST_GAP = SECOND, 10 * SECOND
local REMEMBERED = 900 * SECOND -- calls that hang can fail this long after it has opened

local function gap(b)
  return min(FIRST_GAP * 2 ^ min(b.trials, 10), LAST_GAP)
end

return {
  exact = true,

  load = function(b, raw)
    local kind, since, next_trial, trials, excuses, reason = match(raw or 'open 0 0 0 0 -', '(%a+) (%d+) (%d+) (%d+) (%d+) (%S+)')
    b.kind, b.since, b.next, b.trials = kind, since + 0, next_trial + 0, trials + 0
    b.excuses, b.reason, b.closed = excuses + 0, reason, kind ~= 'open'
    b.label = kind == 'down' and '@down' or '@cooldown'
  end,

  earliest = function(b, n, ahead)
    if not b.closed or n == 0 then return now end
    if ahead > 0 then return max(b.next, now) + gap(b), true end
    return max(b.next, now), b.next > now
  end,

  take = function(b, n, at)
    if not b.closed or n == 0 then return end
    b.next = at + gap(b)
    b.trials = b.trials + 1
  end,

  undo = function(b, n, at)
    if not b.closed or n == 0 or at < b.since or b.trials == 0 then return end
    b.trials = b.trials - 1
    if b.next == at + gap(b) then b.next = now end
  end,

  adjust = function() end,

  saves = function(b)
    return not b.closed
  end,

  -- close lets the first trial go at once, to tell a run of bad tasks from a bad scope.
  close = function(b, kind, reason)
    b.kind, b.since, b.next, b.trials, b.reason, b.closed = kind, now, now, 0, reason, true
    b.label = kind == 'down' and '@down' or '@cooldown'
  end,

  confirm = function(b)
    b.excuses = now + NEVER
  end,

  open = function(b)
    b.kind, b.closed, b.excuses = 'open', false, min(b.excuses, now)
  end,

  save = function(b)
    return format('%s %d %d %d %d %s', b.kind, b.since, b.next, b.trials, b.excuses, b.reason), max(b.next, now) + REMEMBERED
  end,
}
