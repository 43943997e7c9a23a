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
local function learned_gap(bucket, time)
  local x = max(time - bucket.cooldown_end, 0) / bucket.scale
  local gap = floor(bucket.learned / (START + CREEP * x + x * x * x))
  return (x > FORGOTTEN or gap <= bucket.configured) and 0 or gap
end

-- gap returns the space to leave after a call, and for how many calls.
local function gap(bucket, time)
  if bucket.learned > 0 then return learned_gap(bucket, time), NEVER end
  if time < bucket.cooldown_end + 2 * SECOND then
    local resume = bucket.configured > 0 and min(bucket.configured, SECOND / 10) or SECOND / 100
    return resume, floor(2 * SECOND / max(resume, 1))
  end
  -- A first burst is spread out, so that few calls are out when a refusal returns.
  if bucket.reports and bucket.limit.learns and bucket.warm < COLD_CALLS then
    return bucket.configured > 0 and min(floor(bucket.configured / 2), COLD_GAP) or COLD_GAP, COLD_CALLS - bucket.warm
  end
  return 0, 0
end

local function learn(bucket, wait)
  local active = max(now - max(bucket.start, min(bucket.cooldown_end, now)), 1)
  local accepted = max(bucket.count, 1)
  -- From one refusal to the next, the API gave all that it had. The first time,
  -- it also gave its burst, which is taken to be what the cooldown restores.
  local span = bucket.start == bucket.episode and now - bucket.start or active + wait
  local current = bucket.learned > 0 and learned_gap(bucket, now) or 0
  local slowest = current > 0 and 2 * current or 4 * max(bucket.configured, floor(active / accepted))
  bucket.learned = max(min(floor(span / accepted), slowest, 60 * SECOND), current, bucket.configured, 1)
  bucket.scale = min(max(20 * SECOND, 4 * wait, 40 * bucket.learned), 600 * SECOND)
end

local function unlearn(bucket)
  bucket.learned, bucket.backing = bucket.before, 0
end

-- uncount takes back a call that was refused or not made. If none is left of those
-- that the episode learned from, nothing was accepted, and that teaches no rate.
local function uncount(bucket, at)
  if at >= bucket.episode then
    bucket.count = max(bucket.count - 1, 0)
  elseif bucket.backing == 1 then
    unlearn(bucket)
  else
    bucket.backing = max(bucket.backing - 1, 0)
  end
end

return {
  unlearn = unlearn,
  uncount = uncount,

  load = function(bucket, raw)
    local cool, free, latest, learned, scale, episode, streak, count, start, warm, reason, rest =
      match(raw or '0 0 0 0 0 0 0 0 0 0 0 -', '(%d+) %d+ (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+)(.*)')
    local before, backing, passed, refused, ok = match(rest ~= '' and rest or '0 0 0 0 0', '(%d+) (%d+) (%d+) (%d+) (%d+)')
    bucket.before, bucket.backing, bucket.passed, bucket.refused, bucket.ok = before + 0, backing + 0, passed + 0, refused + 0, ok + 0
    bucket.cooldown_end, bucket.free, bucket.last = tonumber(cool), tonumber(free), tonumber(latest)
    bucket.learned, bucket.scale, bucket.episode, bucket.streak = tonumber(learned), tonumber(scale), tonumber(episode), tonumber(streak)
    bucket.count, bucket.start, bucket.warm, bucket.reason = tonumber(count), tonumber(start), tonumber(warm), reason
    bucket.configured = use('feedback').configured_gap(bucket)
    if bucket.learned > 0 and (not bucket.limit.learns or learned_gap(bucket, now) == 0) then bucket.learned = 0 end
    if now - max(bucket.last, bucket.cooldown_end) > max(10 * SECOND, 4 * bucket.learned, 4 * bucket.configured) then
      bucket.count, bucket.start, bucket.warm = 0, now, 0
    elseif now - max(bucket.start, bucket.cooldown_end) > max(30 * SECOND, 2 * bucket.scale) then
      bucket.count, bucket.start = floor(bucket.count / 2), floor((bucket.start + now) / 2)
    end
  end,

  earliest = function(bucket, n, ahead)
    local first = max(now, bucket.cooldown_end, n > 0 and bucket.free or 0)
    bucket.label = bucket.cooldown_end > now and BINDS_COOLDOWN or BINDS_LEARNED_RATE
    local space, calls = gap(bucket, first)
    return first + min(ahead, calls) * space, bucket.cooldown_end > now
  end,

  take = function(bucket, n, at)
    if n == 0 then return end
    local space = gap(bucket, at)
    if space > 0 then bucket.free = at + space end
    bucket.last, bucket.count, bucket.warm = max(bucket.last, at), bucket.count + 1, min(bucket.warm + 1, COLD_CALLS)
  end,

  undo = function(bucket, n, at)
    if n > 0 and bucket.last == at then bucket.free = min(bucket.free, max(at, now)) end
    if n > 0 then uncount(bucket, at) end
  end,

  adjust = function() end,

  saves = function(bucket)
    return gap(bucket, now) == 0
  end,

  -- refuse records that a call made at `at` was turned away. A wait of 0 means
  -- that the API named none. Calls that left before the episode began belong to it.
  refuse = function(bucket, at, wait, kind, reason)
    if at >= bucket.episode then
      bucket.streak = bucket.count > 0 and 0 or min(bucket.streak + 1, 10)
      if wait == 0 then wait = min(SECOND * 2 ^ max(bucket.streak - 1, 0), LONGEST_GUESS, tonumber(ceiling)) end
      bucket.before, bucket.backing = bucket.learned, 0
      if kind == RATE_LIMITED and bucket.limit.learns and bucket.count > 0 then
        bucket.backing = bucket.count
        learn(bucket, wait)
      end
      bucket.episode, bucket.start, bucket.count, bucket.free, bucket.last = now, now, 0, now, now
    end
    if now + wait > bucket.cooldown_end then bucket.cooldown_end, bucket.reason = now + wait, reason end
  end,

  reopen = function(bucket)
    bucket.cooldown_end, bucket.free, bucket.learned, bucket.before, bucket.streak = min(bucket.cooldown_end, now), now, 0, 0, 0
  end,

  learned_gap = function(bucket)
    return bucket.learned > 0 and learned_gap(bucket, now) or 0
  end,

  save = function(bucket)
    local raw = format('%d 0 %d %d %d %d %d %d %d %d %d %s', bucket.cooldown_end, bucket.free, bucket.last, bucket.learned, bucket.scale,
      bucket.episode, bucket.streak, bucket.count, bucket.start, bucket.warm, bucket.reason)
    if bucket.refused > 0 or bucket.episode > 0 then
      raw = format('%s %d %d %d %d %d', raw, bucket.before, bucket.backing, bucket.passed, bucket.refused, bucket.ok)
    end
    return raw, max(bucket.cooldown_end, bucket.last) + 60 * SECOND + (bucket.learned > 0 and FORGOTTEN * bucket.scale or 0)
  end,
}
