-- The one way in which a call ends. It frees the call's slots, settles each of its units, and ends its record.
-- Ending a call twice changes nothing. EndRequest in ops_ending.go says what an ending holds.
--
-- quote:CALL  what a queued call's request said of its cost, for the poll that settles it
-- luacheck: read globals buckets_for journaling keeps_records key now parse_cost put state ttl turn_unit value_of
-- luacheck: globals head

local permit = use('permit')
local AWAITS_POLL = 30 * 86400 * SECOND -- how long a poll can replace the estimate of a call that was only queued
local ending = {}

-- note_arrival reports whether an ending arrives for the first time, which is how a call with no record is ended only once.
-- It marks each ending that a process has kept, since that process may send it yet again, when the record is gone.
local function note_arrival(request)
  if head.resent or request.first_run == '' then return not head.resent end
  local is_unmarked = call('SET', key.limits('once:' .. request.id), '1', 'NX', 'PX', ttl(now + LATE_ENDING))
  return is_unmarked and request.first_run ~= FORGOTTEN_RUN and call('EXISTS', key.limits('once:' .. request.first_run)) == 0
end

-- give_back returns the cost of a call that was not made. The budgets get theirs here only from an open record.
local function give_back(request, keys, cost, record)
  local list, is_open = buckets_for(keys, cost, request.reports), record and not record.charge
  for i, bucket in ipairs(list) do
    local n = cost[bucket.limit.unit] or 0
    if is_open or bucket.limit.unit ~= MONEY then
      if not (journaling and use('journal').cancel(bucket, request.id)) then
        use('journal').drop(bucket)
        if request.how == REFUNDED and i <= list.own and not bucket.algorithm.release then
          bucket.algorithm.adjust(bucket, -n, request.at)
        else
          bucket.algorithm.undo(bucket, n, request.at, request.id)
        end
      end
      bucket.dirty = true
    end
  end
  if is_open then record.held = 0 end
  if record then use('records').rebook(record, {amount = 0}) end
  head.admitted, head.dirty = max(head.admitted - 1, 0), true
  return list
end

local function settle_turn(request, keys, unit, change)
  if unit ~= turn_unit or change == 0 then return end
  use('turns').settle(value_of(keys, 'tenant') .. '!' .. request.priority, change, request.weight)
end

-- settle_units corrects the limits other than budgets. A debt is cut to one period's worth, and the reply then names its limit.
local function settle_units(request, keys, list, reply)
  for unit, n in string.gmatch(request.cost, '([^,=]+)=(%-?%d+)') do
    settle_turn(request, keys, unit, tonumber(n))
    for i = 1, list.own do
      local bucket = list[i]
      if bucket.limit.unit == unit then
        local change = tonumber(n)
        if change > bucket.amount then
          change = min(change, max(bucket.algorithm.level(bucket), 0) + bucket.amount)
          if change < tonumber(n) then reply.cut = bucket.limit.name end
        end
        if journaling then use('journal').note(bucket, 'adjust', change, request.at, '-') end
        bucket.algorithm.adjust(bucket, change, request.at)
        bucket.dirty = true
      end
    end
  end
end

-- settle_money charges a call's bill. A call has no record if a stand-in admitted it, or if Redis has lost its data since.
local function settle_money(request, record, bill)
  local records = use('records')
  -- The record of so old a call has more likely been charged its estimate, and been forgotten.
  if not record and request.at > 0 and now - request.at > LATE_ENDING then return end
  record = record or records.blank(request.id, request.keys, request.at > 0 and request.at or now)
  if request.how == USED then settle_turn(request, record.keys, MONEY, bill.amount - (parse_cost(record.cost)[MONEY] or 0)) end
  records.rebook(record, bill)
  if bill.answer >= 0 then use('means').add(record.keys, bill.answer) end
  if bill.queued_as ~= '' then
    record.id = bill.queued_as
    records.keep_charged(record, AWAITS_POLL)
    call('SET', key.records('quote:' .. record.id), bill.quote, 'PX', ttl(now + AWAITS_POLL))
  elseif request.how == POLLED then
    call('DEL', key.records('quote:' .. record.id))
  end
end

-- note_duration keeps the state's "took", which is how long calls usually hold their slots.
local function note_duration(at)
  local took = max(now - at, 1000)
  put('took', format('%d', floor(((state.took or took) * 15 + took) / 16)))
end

function ending.apply(request)
  local how, reply = request.how, {}
  local record = keeps_records and how ~= SLOTS_FREED and use('records').read(request.id)
  local stands_alone = how == USED or how == CANCELLED or how == REFUNDED
  -- Several workers may end a job. Only the first finds it among the jobs.
  local job = request.jobs and request.jobs[1]
  local job_lease = job and use('jobs').lease_of(request.id)
  if job_lease then use('jobs').remove(request.id) end
  local is_new = job_lease or not job and stands_alone and note_arrival(request)
  local applies = record or is_new
  if job and job.unseen and not applies then return reply end
  local keys, list = request.keys, nil
  if record then
    -- The record is right even where the call's process does not know whether an exchange went through.
    keys, request.at = record.keys, record.at
    use('records').delete(record)
  end

  if applies and (how == USED or how == POLLED) then
    list = buckets_for(keys, {}, false)
    settle_units(request, keys, list, reply)
    if request.bills[1] then settle_money(request, record, request.bills[1]) end
  elseif applies then
    list = give_back(request, keys, parse_cost(record and record.cost or request.cost), record)
  end

  local answered
  if how == USED then answered = not request.unanswered end
  local held_slots = permit.free_slots(keys, request.id, answered)
  if keeps_records and how ~= SLOTS_FREED then use('unsettled').close_all(keys, request.id) end
  if held_slots and applies and how == USED and request.at > 0 and (not job or job.ran) then note_duration(request.at) end
  if job_lease and job.ran then use('jobs').note_duration(request.at) end
  if job_lease and job.unseen then use('jobs').linger(keys, request.id, job, job_lease) end
  permit.freed(list or buckets_for(keys, {}, false))
  return reply
end

-- withdraw ends a call that no process has heard of. Only a record shows that the call was admitted,
-- and for what cost. With none, all that can safely be given back is its slots.
function ending.withdraw(keys, id, reports)
  if not keeps_records or not use('records').read(id) then return permit.free_slots(keys, id) end
  ending.apply({how = WITHDRAWN, keys = keys, id = id, reports = reports})
end

return ending
