-- A call that is booked far ahead moves every one of its buckets to that time,
-- which giving back its cost does not undo. So from such a booking until its time,
-- a bucket keeps a journal of what is done to it. A cancel plays that again
-- without the call. A change that the journal has not seen makes it void.
--
-- journal:BUCKET  lines: the bucket as last stored, the bucket before the first
--                 entry, and then each entry as "time verb amount at call"
-- luacheck: read globals key state ttl
-- luacheck: globals now

local MAX_BYTES = 65536
local journal = {}

local function read(b)
  local latest, base, entries = match(call('GET', key.line('journal', b.id)) or '', '^([^\n]*)\n([^\n]*)(.*)')
  if latest == b.raw and #entries < MAX_BYTES then return base, entries end
end

-- note adds an entry. Only a call that is far ahead begins a journal.
function journal.note(b, verb, n, at, id, far)
  if b.algorithm.exact then return end
  if b.journal == nil then
    b.base, b.journal = read(b)
    b.journal = b.journal or false
  end
  if not b.journal and far then b.base, b.journal = b.algorithm.save(b), '' end
  if b.journal then b.journal = format('%s\n%d %s %d %d %s', b.journal, now, verb, n, at, id) end
end

-- cancel reports whether it could take a call out of a bucket.
function journal.cancel(b, id)
  if b.algorithm.exact then return false end
  if b.journal == nil then b.base, b.journal = read(b) end
  if not b.journal or not string.find(b.journal .. '\n', ' ' .. id .. '\n', 1, true) then return false end
  local present, raw, kept = now, b.base, {}
  for entry, time, verb, n, at, call_id in string.gmatch(b.journal, '(\n(%d+) (%a+) (%S+) (%d+) (%S+))') do
    if call_id ~= id then
      now = time + 0
      b.algorithm.load(b, raw)
      b.algorithm[verb](b, n + 0, at + 0)
      raw = b.algorithm.save(b)
      kept[#kept + 1] = entry
    end
  end
  now = present
  b.journal = table.concat(kept)
  b.algorithm.load(b, raw)
  return true
end

-- drop forgets the journal of a bucket that is changed in a way that cannot be played again.
function journal.drop(b)
  b.journal = false
end

function journal.save(b)
  call('SET', key.line('journal', b.id), b.raw .. '\n' .. b.base .. b.journal, 'PX', ttl(state.booked + 0))
end

return journal
