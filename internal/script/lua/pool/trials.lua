-- A trial of a member that is out will probably fail. A task then goes again, but a caller gets the failure.
-- So callers make trials only where no task does, and few of them.
--
-- The state's "trials" is "callers task_at": how many callers have gone since the last that made
-- a trial, and when a task last went. It is kept only while some member is out.
-- luacheck: read globals now put state

local ONE_IN = 10
local OVERDUE = 45 * SECOND -- a trial is due within 10 s of the last, so there is one every minute
local TASKS_GONE = 10 * SECOND

local trials = {}

local function read()
  local callers, task_at = match(state.trials or '0 0', '(%d+) (%d+)')
  return callers + 0, task_at + 0
end

local function is_overdue(option)
  for _, bucket in ipairs(option.like) do
    if bucket.tripped and now - bucket.next_trial < OVERDUE then return false end
  end
  return true
end

-- spares_caller reports whether a caller is to be kept off a tripped member.
function trials.spares_caller(option)
  local callers, task_at = read()
  return (callers < ONE_IN - 1 or now - task_at < TASKS_GONE) and not is_overdue(option)
end

-- note counts a call that has been given a member while some member is out.
function trials.note(option, is_caller)
  local callers, task_at = read()
  if is_caller then callers = option.tripped and 0 or callers + 1 else task_at = now end
  put('trials', format('%d %d', callers, task_at))
end

return trials
