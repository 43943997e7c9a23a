-- How fast the line really moves, whatever holds it back, and so how long a waiter waits.
--
-- The state's field "pace" is "start served span before last": when the present window began, how many waiters it has served,
-- the length and the count of the window before it, and when the last waiter was served. Format version 2 leaves the last out.
-- luacheck: read globals decide key now paused put state

local WINDOW, WINDOW_COUNT = 10 * SECOND, 16 -- a window closes once it has both
local HALT_GAPS = 16                          -- a silence of so many usual gaps, and of over a window, is a halt
local pace = {}

local function read()
  local start, served, span, before, last = match(state.pace or '', '(%d+) (%d+) (%d+) (%d+) ?(%d*)')
  if start then return start + 0, served + 0, span + 0, before + 0, tonumber(last) or now end
end

-- note counts waiters that were served. The first to be served only start the clock, since they may be a burst.
-- So do the first after a halt, which says nothing of how the line moves now.
function pace.note(n)
  local start, served, span, before, last = read()
  local usual_gap = start and served + before > 0 and (last - start + span) / (served + before)
  local was_halted = usual_gap and now - last > max(WINDOW, HALT_GAPS * usual_gap)
  if not start or was_halted then
    start, served, span, before = now, 0, 0, 0
  elseif now - start >= WINDOW and served + n >= WINDOW_COUNT then
    span, before = now - start, served + n
    start, served = now, 0
  else
    served = served + n
  end
  put('pace', format('%d %d %d %d %d', start, served, span, before, now))
end

-- gap is the time from one waiter to the next, or nil if too little is known.
function pace.gap()
  local start, served, span, before = read()
  if not start or served + before == 0 or now - start + span < SECOND then return nil end
  return (now - start + span) / (served + before)
end

-- slots_are_unknown reports whether nothing tells when a slot will be free: no call has
-- ended yet, or the line has stood still for much longer than calls usually hold their slots.
function pace.slots_are_unknown()
  if not state.took then return true end
  local oldest = call('ZRANGE', key.line('oldest'), 0, 0, 'WITHSCORES')[2] or now
  local last_served = select(5, read()) or 0
  return now - max(oldest + 0, last_served) > 2 * state.took + 2 * SECOND
end

-- wait_for estimates when a waiter goes that has `before` waiters ahead of it, `in_lane` of them in its own lane.
-- It returns that time, the bucket that binds, and the name of what binds if that is no bucket.
function pace.wait_for(list, cost, before, in_lane)
  local ahead = {}
  for _, bucket in ipairs(list) do
    ahead[bucket.id] = min((bucket.keyed and in_lane or before) * (cost[bucket.limit.unit] or 0), 1e15)
  end
  local at, binding = decide(list, cost, ahead)
  if paused then return at + 60 * SECOND, binding, BINDS_PAUSE end
  return at, binding, not binding and BINDS_LINE or nil
end

-- fallback is wait_for, or later if the line moves more slowly than its limits allow.
function pace.fallback(list, cost, before, in_lane)
  local at, binding, name = pace.wait_for(list, cost, before, in_lane)
  return max(at, now + min(floor(in_lane * (pace.gap() or 0)), NEVER)), binding, name
end

return pace
