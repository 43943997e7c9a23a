-- What the operations on a granted call share.
-- luacheck: read globals bucket_of journaling keeps_records key limits now pool put state ttl value_of

local permit = {}

-- extend turns a probe into a grant. It adds what the call needs to wait for its time and to report on
-- its reply: that time, the epochs, whether the call is a trial, its marks and its member.
function permit.extend(reply, list, at)
  local trial, marks = false, ''
  for _, bucket in ipairs(list) do
    if bucket.spent then marks = format('%s%s=%d,', marks, bucket.limit.unit, bucket.spent) end
    if bucket.tripped then trial = true end
  end
  reply.at, reply.trial, reply.marks, reply.member = at, trial, marks, list.member
  reply.report_success = state.watch and state.watch + 0 > now
  reply.epoch, reply.keyed_epoch = tonumber(state.epoch or 0), tonumber(state.keyed_epoch or 0)
  return reply
end

-- record writes the record of a call that has just been granted, if the policy keeps records.
function permit.record(grant, id, keys, cost)
  if not keeps_records then return grant end
  if grant.member then keys = '&@member=' .. grant.member .. keys end
  use('records').open(id, keys, cost, grant.at)
  grant.mean_answer = use('means').get(keys)
  return grant
end

-- model_of returns the model that a call's keys name, under whichever key, or ''.
function permit.model_of(keys)
  for _, name in ipairs({'model', '@quota', '@model'}) do
    local model = value_of(keys, name)
    if model ~= '' then return model end
  end
  return ''
end

-- free_slots frees a call's slots, whichever member took it. It reports whether the policy has slots.
-- answered says whether the member has answered a call that was made, and is nil for any other.
function permit.free_slots(keys, id, answered)
  local leased, member = false, pool and match(keys, '^&@member=([^&]*)')
  for i = 1, #limits do
    local limit = limits[i]
    local is_of_other_member = member and limit.member and limit.member ~= member
    local bucket = limit.kind == 'slots' and not is_of_other_member and bucket_of(limit, keys)
    if bucket then
      bucket.algorithm.release(bucket, id)
      leased = true
    end
  end
  if leased and member then use('share').free(member, keys, id, answered) end
  return leased
end

-- forget_first_run comes before a request is admitted. If the script has been resent, the request
-- must neither wait for the slot that it took the first time, nor reserve its money twice.
function permit.forget_first_run(request)
  if keeps_records then return use('ending').withdraw(request.keys, request.id, request.reports) end
  permit.free_slots(request.keys, request.id)
end

-- void_reservations cancels the calls that are booked and have not gone yet: those that draw on a keyed
-- bucket, or with any other argument all of them. It moves an epoch on, which each such call reads before it goes.
-- The sorted set "voided" has the keyed buckets, scored by the epoch at which each was voided.
function permit.void_reservations(bucket)
  local field = bucket and bucket.keyed and 'keyed_epoch' or 'epoch'
  put(field, format('%d', max(now, (state[field] or 0) + 1)))
  if field == 'epoch' then return end
  local voided = key.line('voided')
  if not journaling then call('ZREMRANGEBYSCORE', voided, '-inf', format('%d', now - 60 * SECOND)) end
  call('ZADD', voided, state.keyed_epoch, bucket.id)
  call('PEXPIRE', voided, ttl(max(now, (state.booked or 0) + 0) + 60 * SECOND))
end

-- freed tells the line that these buckets may have room sooner than it thought.
function permit.freed(list)
  for _, bucket in ipairs(list) do
    if bucket.parks then call('ZADD', key.line('parked'), 'XX', 0, bucket.id) end
  end
  if list.member and call('EXISTS', key.line('parked')) == 1 then permit.freed(use('pool').waited_for(list)) end
end

return permit
