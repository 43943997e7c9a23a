-- The state of the limits, for one request's keys.
-- luacheck: read globals get_bucket head keeps_records key limits now paused state value_of

local feedback = use('feedback')
local LISTED, COUNTED = 20, 1000 -- how many gates and breakers are described, and behind how many breakers lanes are counted

local function describe(gate)
  local requests, tokens = feedback.reported(gate, 'requests'), feedback.reported(gate, 'tokens')
  return {
    value = gate.value, reason = gate.reason, cooldown = max(gate.cooldown_end - now, 0),
    gap = gate.algorithm.learned_gap(gate),
    requests = requests.algorithm.remaining(requests), tokens = tokens.algorithm.remaining(tokens),
  }
end

return function(request)
  local levels, gates = {}, {describe(feedback.whole())}
  for i, limit in ipairs(limits) do
    local bucket = get_bucket(limit, value_of(request.keys, limit.per))
    local remaining, full_at = bucket.algorithm.level(bucket)
    levels[i] = {
      amount = bucket.amount, period = bucket.period, burst = bucket.burst,
      remaining = max(remaining, 0), reset_after = min(max(full_at - now, 0), NEVER),
      used = max(bucket.burst - remaining, 0), reserved = limit.settles and use('unsettled').reserved(bucket),
    }
  end
  for _, value in ipairs(call('ZRANGE', key.limits('cooling'), -LISTED, -1)) do
    gates[#gates + 1] = describe(feedback.gate_of(value))
  end
  local breakers, stopped_lanes = {}, 0
  for _, value in ipairs(call('ZRANGE', key.line('breakers'), -COUNTED, -1)) do
    stopped_lanes = stopped_lanes + call('ZCARD', key.line('held', '@scope:breaker:' .. value))
  end
  for _, value in ipairs(call('ZRANGE', key.line('breakers'), -LISTED, -1)) do
    local bucket, member = use('scopes').by_value(value), match(value, '^p%a*&([^&]*)') or ''
    breakers[#breakers + 1] = bucket.tripped and {
      scope = value, kind = bucket.kind, reason = bucket.reason,
      age = now - bucket.tripped_at, next_trial = max(bucket.next_trial - now, 0),
      alone = (state['ok' .. member] or 0) + 0 < bucket.tripped_at,
    } or nil
  end
  local more_expired, jobs, oldest_job = keeps_records and use('records').more_expired, 0, 0
  if state.jobs_until then
    more_expired = use('jobs').tidy() or more_expired
    jobs, oldest_job = use('jobs').count()
  end
  return {
    now = now, lanes = call('ZCARD', key.line('oldest')), stopped_lanes = stopped_lanes, pause_reason = paused,
    admitted = head.admitted, refused = tonumber(match(state.refused or '0', '%d+')),
    levels = levels, gates = gates, breakers = breakers, more_expired = more_expired, jobs = jobs, oldest_job = oldest_job,
  }
end
