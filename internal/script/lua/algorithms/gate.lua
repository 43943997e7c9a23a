-- The gate holds what the API's refusals have taught: a cooldown, and a gap to
-- keep between calls. It is checked and charged like a limit. Stores:
--   cool     when the cooldown ends        hold     the wait between probes, or 0
--   free     when the next call may go     last     the time of the newest call
--   learned  the gap that was accepted     scale    the time in which its rate doubles
--   episode  when refusals last began      streak   episodes with nothing accepted
--   count    calls accepted since `start`  warm     calls since the gate was idle
--   reason   why it cools down
-- luacheck: read globals ceiling now

local COLD_CALLS, COLD_GAP = 200, 2500

-- learned_gap starts just under the accepted rate, stays near it for a while,
-- and then grows ever faster, in case the quota has been freed.
local function learned_gap(b, time)
  local x = max(time - b.cool, 0) / b.scale
  local gap = floor(b.learned / (0.95 + 0.2 * x + x * x * x))
  return (x > 4 or gap <= b.configured) and 0 or gap
end

-- gap returns the space to leave after a call, and for how many calls.
local function gap(b, time)
  if b.learned > 0 then return learned_gap(b, time), NEVER end
  if time < b.cool + 2 * SECOND then
    local resume = b.configured > 0 and min(b.configured, SECOND / 10) or SECOND / 100
    return resume, floor(2 * SECOND / max(resume, 1))
  end
  -- A first burst is spread out, so that few calls are out when a refusal returns.
  if b.paced and b.limit.learns and b.warm < COLD_CALLS then
    return b.configured > 0 and min(floor(b.configured / 2), COLD_GAP) or COLD_GAP, COLD_CALLS - b.warm
  end
  return 0, 0
end

local function learn(b, wait)
  local active = max(now - max(b.start, min(b.cool, now)), 1)
  local accepted = max(b.count, 1)
  -- From one refusal to the next, the API gave all that it had. The first time,
  -- it also gave its burst, which is taken to be what the cooldown restores.
  local span = b.start == b.episode and now - b.start or active + wait
  local current = b.learned > 0 and learned_gap(b, now) or 0
  local slowest = current > 0 and 2 * current or 4 * max(b.configured, floor(active / accepted))
  b.learned = max(min(floor(span / accepted), slowest, 60 * SECOND), current, b.configured, 1)
  b.scale = min(max(20 * SECOND, 4 * wait, 40 * b.learned), 600 * SECOND)
end

return {
  load = function(b, raw)
    local cool, hold, free, last, learned, scale, episode, streak, count, start, warm, reason =
      match(raw or '0 0 0 0 0 0 0 0 0 0 0 -', '(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+)')
    b.cool, b.hold, b.free, b.last = tonumber(cool), tonumber(hold), tonumber(free), tonumber(last)
    b.learned, b.scale, b.episode, b.streak = tonumber(learned), tonumber(scale), tonumber(episode), tonumber(streak)
    b.count, b.start, b.warm, b.reason = tonumber(count), tonumber(start), tonumber(warm), reason
    b.configured = use('feedback').configured_gap(b)
    if b.learned > 0 and (not b.limit.learns or learned_gap(b, now) == 0) then b.learned = 0 end
    if now - max(b.last, b.cool) > max(10 * SECOND, 4 * b.learned, 4 * b.configured) then
      b.count, b.start, b.warm = 0, now, 0
    elseif now - max(b.start, b.cool) > max(30 * SECOND, 2 * b.scale) then
      b.count, b.start = floor(b.count / 2), floor((b.start + now) / 2)
    end
  end,

  earliest = function(b, n, ahead)
    local first = max(now, b.cool, n > 0 and b.free or 0)
    b.label = (b.cool > now or b.hold > 0) and '@cooldown' or '@pace'
    if b.hold > 0 and ahead > 0 then return first + b.hold, true end
    local space, calls = gap(b, first)
    return first + min(ahead, calls) * space, b.cool > now
  end,

  take = function(b, n, at)
    if n == 0 then return end
    local space = gap(b, at)
    if space > 0 then b.free = at + space end
    if b.hold > 0 then b.cool = at + b.hold end
    b.last, b.count, b.warm = max(b.last, at), b.count + 1, min(b.warm + 1, COLD_CALLS)
  end,

  undo = function(b, n, at)
    if n > 0 and b.last == at then b.free = min(b.free, max(at, now)) end
    b.count = max(b.count - min(n, 1), 0)
  end,

  adjust = function() end,

  saves = function(b)
    return b.hold == 0 and gap(b, now) == 0
  end,

  -- refuse records that a call made at `at` was turned away. A wait of 0 means
  -- that the API named none. Calls that left before the episode began belong to it.
  refuse = function(b, at, wait, kind, reason)
    b.count = max(b.count - 1, 0)
    if at >= b.episode then
      b.streak = b.count > 0 and 0 or min(b.streak + 1, 10)
      if kind == 'hold' then
        b.hold = min(b.hold > 0 and 3 * b.hold or 5 * SECOND, 300 * SECOND, tonumber(ceiling))
        b.cool, wait = now, b.hold
      else
        if wait == 0 then wait = min(SECOND * 2 ^ max(b.streak - 1, 0), 60 * SECOND, tonumber(ceiling)) end
        if kind == 'pace' and b.limit.learns then learn(b, wait) end
        if b.hold > 0 then b.hold, b.cool = 0, now end
      end
      b.episode, b.start, b.count, b.free, b.last = now, now, 0, now, now
    end
    if now + wait > b.cool then b.cool, b.reason = now + wait, reason end
  end,

  reopen = function(b)
    b.cool, b.hold, b.free = min(b.cool, now), 0, now
  end,

  learned_gap = function(b)
    return b.learned > 0 and learned_gap(b, now) or 0
  end,

  save = function(b)
    return format('%d %d %d %d %d %d %d %d %d %d %d %s', b.cool, b.hold, b.free, b.last, b.learned, b.scale,
      b.episode, b.streak, b.count, b.start, b.warm, b.reason),
      max(b.cool, b.last) + 60 * SECOND + (b.learned > 0 and 4 * b.scale or 0) + 10 * b.hold
  end,
}
