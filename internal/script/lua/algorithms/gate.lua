-- A gate holds what the API's refusals have taught: a cooldown, and a gap to keep between calls.
-- It is checked and charged like a limit. An episode is a run of refusals, from the first to the end of its cooldown.
-- A gate stores these fields, in this order:
--   cooldown_end  when the cooldown ends
--   0             a field that only format version 1 used
--   free          when the next call may go
--   last          the time of the newest call
--   learned       the gap between calls that the API accepted, or 0
--   scale         the time in which the learned rate about doubles again
--   episode       when the latest episode began
--   streak        how many episodes in a row had no accepted call between them
--   count         how many calls were accepted since `start`
--   start         when that count began
--   warm          how many calls have gone since the gate was last idle
--   reason        why it cools down
-- and, once it has had a refusal:
--   before        `learned` as it was before this episode
--   backing       how many calls this episode's `learned` rests on
--   passed        how many successes were reported
--   refused       how many refusals were
--   ok            when the latest success began
--   fastest       the gap between calls before the refusals began to slow them
--   patience      while refusals are taken to come at random, how many calls' worth of them may pass; see feedback/chance.lua
--   random_until  when they are no longer taken so
--   futile        how many episodes in a row slowing down has not prevented
--   futile_needed how many of those it takes to try going on regardless, or 0 once that has worked
--   refused_gap   the gap between calls when that try began
-- luacheck: read globals ceiling now

-- The first COLD_CALLS after an idle spell are spaced by up to COLD_GAP.
local COLD_CALLS, COLD_GAP = 200, 2500
local LONGEST_GUESS = 10 * SECOND -- the longest cooldown after a refusal that named no wait
local RESUMING_FOR = 2 * SECOND   -- how long calls are spaced after a cooldown that taught no rate

-- The learned rate starts at START of what was accepted, and is forgotten after FORGOTTEN times its scale.
local START, CREEP, FORGOTTEN = 0.95, 0.2, 4

-- learned_gap is the gap at a time, or 0 once it no longer binds. The rate stays near what was
-- accepted for a while, and then grows ever faster, in case the quota has been freed.
local function learned_gap(gate, time)
  local age = max(time - gate.cooldown_end, 0) / gate.scale
  local gap = floor(gate.learned / (START + CREEP * age + age * age * age))
  return (age > FORGOTTEN or gap <= gate.configured) and 0 or gap
end

-- gap returns the space to leave after a call at a time, and for how many calls that holds.
local function gap(gate, time)
  if gate.learned > 0 then return learned_gap(gate, time), NEVER end
  if time < gate.cooldown_end + RESUMING_FOR then
    local space = gate.configured > 0 and min(gate.configured, SECOND / 10) or SECOND / 100
    return space, floor(RESUMING_FOR / max(space, 1))
  end
  -- A first burst is spread out, so that few calls are in flight when a refusal comes back.
  if gate.reports and gate.limit.learns and gate.warm < COLD_CALLS then
    return gate.configured > 0 and min(floor(gate.configured / 2), COLD_GAP) or COLD_GAP, COLD_CALLS - gate.warm
  end
  return 0, 0
end

-- learn sets the gap from the calls that were accepted before a refusal that asked for a wait.
local function learn(gate, wait)
  local active = max(now - max(gate.start, min(gate.cooldown_end, now)), 1)
  local accepted = max(gate.count, 1)
  -- From one refusal to the next, the API gave all that it had. Before the first refusal
  -- it also gave its burst, which is taken to be what the cooldown restores.
  local span = gate.start == gate.episode and now - gate.start or active + wait
  local current = gate.learned > 0 and learned_gap(gate, now) or 0
  local slowest = current > 0 and 2 * current or 4 * max(gate.configured, floor(active / accepted))
  if current == 0 then gate.fastest = max(gate.configured, floor(active / accepted), 1) end
  gate.learned = max(min(floor(span / accepted), slowest, 60 * SECOND), current, gate.configured, 1)
  gate.scale = min(max(20 * SECOND, 4 * wait, 40 * gate.learned), 600 * SECOND)
end

local function unlearn(gate)
  gate.learned, gate.backing = gate.before, 0
end

-- uncount takes back a call that was refused or not made. If every call that the episode's
-- rate rests on is taken back, the API had accepted nothing, and that teaches no rate.
local function uncount(gate, at)
  if at >= gate.episode then
    gate.count = max(gate.count - 1, 0)
  elseif gate.backing == 1 then
    unlearn(gate)
  else
    gate.backing = max(gate.backing - 1, 0)
  end
end

-- pass counts calls that the API has accepted, of which the latest began at a time.
local function pass(gate, calls, at)
  gate.passed, gate.ok = gate.passed + calls, max(gate.ok, at)
  if gate.random_until > now then gate.patience = gate.patience + calls end
end

return {
  pass = pass,
  unlearn = unlearn,
  uncount = uncount,

  load = function(gate, raw)
    local cooldown_end, free, last, learned, scale, episode, streak, count, start, warm, reason, rest =
      match(raw or '0 0 0 0 0 0 0 0 0 0 0 -', '(%d+) %d+ (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+)(.*)')
    local before, backing, passed, refused, ok, more =
      match(rest ~= '' and rest or '0 0 0 0 0', '(%d+) (%d+) (%d+) (%d+) (%d+)(.*)')
    local fastest, patience, random_until, futile, futile_needed, refused_gap =
      match(more ~= '' and more or '0 0 0 0 1 1', '(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
    gate.fastest, gate.patience, gate.random_until = fastest + 0, patience + 0, random_until + 0
    gate.futile, gate.futile_needed, gate.refused_gap = futile + 0, futile_needed + 0, refused_gap + 0
    gate.cooldown_end, gate.free, gate.last, gate.reason = cooldown_end + 0, free + 0, last + 0, reason
    gate.learned, gate.scale, gate.episode, gate.streak = learned + 0, scale + 0, episode + 0, streak + 0
    gate.count, gate.start, gate.warm = count + 0, start + 0, warm + 0
    gate.before, gate.backing, gate.passed, gate.refused, gate.ok = before + 0, backing + 0, passed + 0, refused + 0, ok + 0
    gate.configured = use('feedback').configured_gap(gate)
    if gate.learned > 0 and (not gate.limit.learns or learned_gap(gate, now) == 0) then gate.learned = 0 end

    if now - max(gate.last, gate.cooldown_end) > max(10 * SECOND, 4 * gate.learned, 4 * gate.configured) then
      -- The gate has been idle, so its count says nothing of the API's rate.
      gate.count, gate.start, gate.warm = 0, now, 0
    elseif now - max(gate.start, gate.cooldown_end) > max(30 * SECOND, 2 * gate.scale) then
      -- The older half of a long count is dropped, so that the count follows the present rate.
      gate.count, gate.start = floor(gate.count / 2), floor((gate.start + now) / 2)
    end
  end,

  earliest = function(gate, n, ahead)
    local first = max(now, gate.cooldown_end, n > 0 and gate.free or 0)
    local cooling = gate.cooldown_end > now
    gate.label = cooling and BINDS_COOLDOWN or BINDS_LEARNED_RATE
    local space, calls = gap(gate, first)
    return first + min(ahead, calls) * space, cooling
  end,

  take = function(gate, n, at)
    if n == 0 then return end
    local space = gap(gate, at)
    if space > 0 then gate.free = at + space end
    gate.last, gate.count, gate.warm = max(gate.last, at), gate.count + 1, min(gate.warm + 1, COLD_CALLS)
  end,

  undo = function(gate, n, at)
    if n == 0 then return end
    if gate.last == at then gate.free = min(gate.free, max(at, now)) end
    uncount(gate, at)
  end,

  adjust = function() end,

  saves = function(gate)
    return gap(gate, now) == 0
  end,

  -- refuse records that a call made at a time was turned away. A wait of 0 means that the API named none.
  -- A call that left before the latest episode began belongs to that episode. Any other begins a new one.
  refuse = function(gate, at, wait, kind, reason)
    if at >= gate.episode then
      gate.streak = gate.count > 0 and 0 or min(gate.streak + 1, 10)
      if wait == 0 then wait = min(SECOND * 2 ^ max(gate.streak - 1, 0), LONGEST_GUESS, tonumber(ceiling)) end
      gate.before, gate.backing = gate.learned, 0
      if kind == RATE_LIMITED and gate.limit.learns and gate.count > 0 then
        gate.backing = gate.count
        learn(gate, wait)
      end
      gate.episode, gate.start, gate.count, gate.free, gate.last = now, now, 0, now, now
    end
    if now + wait > gate.cooldown_end then gate.cooldown_end, gate.reason = now + wait, reason end
  end,

  -- reopen ends the cooldown, and forgets the learned rate.
  reopen = function(gate)
    gate.cooldown_end, gate.free = min(gate.cooldown_end, now), now
    gate.learned, gate.before, gate.streak, gate.random_until = 0, 0, 0, 0
  end,

  learned_gap = function(gate)
    return gate.learned > 0 and learned_gap(gate, now) or 0
  end,

  save = function(gate)
    local raw = format('%d 0 %d %d %d %d %d %d %d %d %d %s', gate.cooldown_end, gate.free, gate.last, gate.learned, gate.scale,
      gate.episode, gate.streak, gate.count, gate.start, gate.warm, gate.reason)
    if gate.refused > 0 or gate.episode > 0 then
      raw = format('%s %d %d %d %d %d %d %d %d %d %d %d', raw, gate.before, gate.backing, gate.passed, gate.refused, gate.ok,
        gate.fastest, gate.patience, gate.random_until, gate.futile, gate.futile_needed, gate.refused_gap)
    end
    return raw, max(gate.cooldown_end, gate.last) + 60 * SECOND + (gate.learned > 0 and FORGOTTEN * gate.scale or 0)
  end,
}
