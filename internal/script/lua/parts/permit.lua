-- What the operations on a granted call share.
-- luacheck: read globals limits now prefix put state

local permit = {}

-- extend adds to a probe what the caller needs to sleep on the grant and to
-- report on it: its time, the epoch, whether it is a trial, and its marks.
function permit.extend(reply, list, at)
  local trial, marks = false, ''
  for i = #limits + 1, #list do
    local b = list[i]
    if b.spent then marks = format('%s%s=%d,', marks, b.limit.unit, b.spent) end
    if b.hold and b.hold > 0 then trial = true end
  end
  reply.at, reply.epoch, reply.trial, reply.marks = at, state.epoch, trial, marks
  return reply
end

-- release frees a call's slots, and reports whether the policy has any.
function permit.release(list, id)
  local leased = false
  for i = 1, #limits do
    if list[i].algorithm.release then
      list[i].algorithm.release(list[i], id)
      leased = true
    end
  end
  return leased
end

-- lapse voids every reservation that is being slept on.
function permit.lapse()
  put('epoch', format('%d', max(now, (state.epoch or 0) + 1)))
end

-- freed tells the line that these buckets may have room sooner than it thought.
function permit.freed(list)
  for _, b in ipairs(list) do
    if b.keyed then call('ZADD', prefix .. 'parked', 'XX', 0, b.id) end
  end
end

return permit
