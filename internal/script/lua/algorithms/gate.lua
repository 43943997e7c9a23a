-- The gate holds what the API's refusals have taught: a cooldown, and a gap to
-- keep between calls. It is checked and charged like a limit. Stores:
--   cool     when the cooldown ends        0        a field that format version 1 used
--   free     when the next call may go     last     the time of the newest call
--   learned  the gap that was accepted     scale    the time in which its rate doubles
--   episode  when refusals last began      streak   episodes with nothing accepted
--   count    calls accepted since `start`  warm     calls since the gate was idle
--   reason   why it cools down
-- and then, unless an earlier release wrote it:
--   before   `learned` before this episode   backing  the calls that this episode learned from
--   passed   successes that were reported    refused  refusals    ok  when the latest success began
-- luacheck: read globals ceiling now

local COLD_CALLS, COLD_GAP = 200, 2500
local LONGEST_GUESS = 10 * SECOND -- of a wait that the API did not name

-- The learned rate starts at START of what was accepted, and is forgotten after FORGOTTEN times its scale.
local START, CREEP, FORGOTTEN = 0.95, 0.2, 4

-- learned_gap starts just under the accepted rate, stays near it for a while,
-- and then grows ever faster, in case the quota has been freed.
local function learned_gap(b, time)
  local x = max(time - b.cool, 0) / b.scale
  local gap = floor(b.learned / (START + CREEP * x + x * x * x))
  return (x > FORGOTTEN or gap <= b.configured) and 0 or gap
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

local function unlearn(b)
  b.learned, b.backing = b.before, 0
end

-- uncount takes back a call that was refused or not made. If none is left of those
-- that the episode learned from, nothing was accepted, and that teaches no rate.
local function uncount(b, at)
  if at >= b.episode then
    b.count = max(b.count - 1, 0)
  elseif b.backing == 1 then
    unlearn(b)
  else
    b.backing = max(b.backing - 1, 0)
  end
end

return {
  unlearn = unlearn,
  uncount = uncount,

  load = function(b, raw)
    local cool, free, latest, learned, scale, episode, streak, count, start, warm, reason, rest =
      match(raw or '0 0 0 0 0 0 0 0 0 0 0 -', '(%d+) %d+ (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+)(.*)')
    local before, backing, passed, refused, ok = match(rest ~= '' and rest or '0 0 0 0 0', '(%d+) (%d+) (%d+) (%d+) (%d+)')
    b.before, b.backing, b.passed, b.refused, b.ok = before + 0, backing + 0, passed + 0, refused + 0, ok + 0
    b.cool, b.free, b.last = tonumber(cool), tonumber(free), tonumber(latest)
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
    b.label = b.cool > now and '@cooldown' or '@pace'
    local space, calls = gap(b, first)
    return first + min(ahead, calls) * space, b.cool > now
  end,

  take = function(b, n, at)
    if n == 0 then return end
    local space = gap(b, at)
    if space > 0 then b.free = at + space end
    b.last, b.count, b.warm = max(b.last, at), b.count + 1, min(b.warm + 1, COLD_CALLS)
  end,

  undo = function(b, n, at)
    if n > 0 and b.last == at then b.free = min(b.free, max(at, now)) end
    if n > 0 then uncount(b, at) end
  end,

  adjust = function() end,

  saves = function(b)
    return gap(b, now) == 0
  end,

  -- refuse records that a call made at `at` was turned away. A wait of 0 means
  -- that the API named none. Calls that left before the episode began belong to it.
  refuse = function(b, at, wait, kind, reason)
    if at >= b.episode then
      b.streak = b.count > 0 and 0 or min(b.streak + 1, 10)
      if wait == 0 then wait = min(SECOND * 2 ^ max(b.streak - 1, 0), LONGEST_GUESS, tonumber(ceiling)) end
      b.before, b.backing = b.learned, 0
      if kind == 'pace' and b.limit.learns and b.count > 0 then
        b.backing = b.count
        learn(b, wait)
      end
      b.episode, b.start, b.count, b.free, b.last = now, now, 0, now, now
    end
    if now + wait > b.cool then b.cool, b.reason = now + wait, reason end
  end,

  reopen = function(b)
    b.cool, b.free, b.learned, b.before, b.streak = min(b.cool, now), now, 0, 0, 0
  end,

  learned_gap = function(b)
    return b.learned > 0 and learned_gap(b, now) or 0
  end,

  save = function(b)
    local raw = format('%d 0 %d %d %d %d %d %d %d %d %d %s', b.cool, b.free, b.last, b.learned, b.scale,
      b.episode, b.streak, b.count, b.start, b.warm, b.reason)
    if b.refused > 0 or b.episode > 0 then
      raw = format('%s %d %d %d %d %d', raw, b.before, b.backing, b.passed, b.refused, b.ok)
    end
    return raw, max(b.cool, b.last) + 60 * SECOND + (b.learned > 0 and FORGOTTEN * b.scale or 0)
  end,
}
