-- A job is a call that goes on at the provider after its reply. No process renews its slots and
-- its record: they are leased until its timeout, and whichever worker sees the job end ends the call.
--
-- jobs        sorted set of those calls, by when each was admitted
-- job-leases  the same, by when their leases end
-- job-tasks   hash of call -> "tenant task"
-- The state's "jobs_until" is the end of the last lease, and "job_took" is how long the longer jobs have lately run.
-- luacheck: read globals bucket_of keeps_records key limits now put state ttl value_of
-- luacheck: globals keep_until

local STARTS, LEASES, TASKS = key.records('jobs'), key.records('job-leases'), key.records('job-tasks')
local PAGE = 200
local jobs = {}

local function slots_of(keys)
  local buckets = {}
  for _, limit in ipairs(limits) do
    if limit.kind == 'slots' and (not limit.member or limit.member == value_of(keys, '@member')) then
      buckets[#buckets + 1] = bucket_of(limit, keys)
    end
  end
  return buckets
end

local function hold_slots(keys, id, expires)
  for _, bucket in ipairs(slots_of(keys)) do bucket.algorithm.hold(bucket, id, expires) end
end

-- lease_of returns when a call's lease as a job ends, or nil if the call is no job.
function jobs.lease_of(id)
  local expires = call('ZSCORE', LEASES, id)
  return expires and expires + 0 or nil
end

-- has_slots reports whether a call still has its slots, or can have them again.
function jobs.has_slots(keys, id)
  for _, bucket in ipairs(slots_of(keys)) do
    if not bucket.algorithm.renew(bucket, id, true) then return false end
  end
  return true
end

-- hold leases a job's record until a time, and its slots if it takes any.
function jobs.hold(keys, id, expires, takes_slots)
  if takes_slots then hold_slots(keys, id, expires) end
  local record = keeps_records and use('records').read(id)
  if record then use('records').renew(record, expires) end
end

-- remove reports whether the call was a job.
function jobs.remove(id)
  call('ZREM', STARTS, id)
  call('HDEL', TASKS, id)
  return call('ZREM', LEASES, id) == 1
end

-- tidy removes a page of the jobs whose leases have run out, and reports whether there may be more.
function jobs.tidy()
  local ids = call('ZRANGEBYSCORE', LEASES, '-inf', format('%d', now), 'LIMIT', 0, PAGE)
  for _, id in ipairs(ids) do jobs.remove(id) end
  return #ids == PAGE
end

function jobs.add(request, expires)
  put('jobs_until', format('%d', max(expires, (state.jobs_until or 0) + 0)))
  keep_until = max(keep_until, expires)
  call('ZADD', STARTS, format('%d', request.at), request.id)
  call('ZADD', LEASES, format('%d', expires), request.id)
  call('HSET', TASKS, request.id, value_of(request.keys, 'tenant') .. ' ' .. request.task)
  for _, name in ipairs({STARTS, LEASES, TASKS}) do call('PEXPIRE', name, ttl(state.jobs_until + 0)) end
end

-- count returns how many jobs run, and the age of the oldest.
function jobs.count()
  local oldest = call('ZRANGE', STARTS, 0, 0, 'WITHSCORES')[2]
  return call('ZCARD', STARTS), oldest and max(now - oldest, 0) or 0
end

-- note_duration follows a long job at once, and short ones slowly.
function jobs.note_duration(at)
  local took = now - at
  put('job_took', format('%d', max(took, floor(((state.job_took or took) * 15 + took) / 16))))
end

-- linger keeps the slots of a job that nobody can follow, for as long as jobs have lately run. JobEnding says from when.
function jobs.linger(keys, id, job, lease)
  local _, oldest = jobs.count()
  local usual = state.job_took and state.job_took + 0 or job.guess
  local expires = min(now - job.unseen_for + max(usual, oldest), lease)
  if expires > now then hold_slots(keys, id, expires) end
end

return jobs
