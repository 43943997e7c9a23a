-- A call that is booked far ahead moves every one of its buckets to that time,
-- which giving back its cost does not undo. So from such a booking until its time,
-- a bucket keeps a journal of what is done to it. Cancelling a call replays the journal
-- without that call. Any change to the bucket that is not in the journal makes the journal void.
--
-- journal:BUCKET  lines: the bucket as last stored, the bucket before the first
--                 entry, and then each entry as "time verb amount at call"
-- luacheck: read globals key state ttl
-- luacheck: globals now

local MAX_BYTES = 65536
local journal = {}

local function read(bucket)
  local latest, base, entries = match(call('GET', key.line('journal', bucket.id)) or '', '^([^\n]*)\n([^\n]*)(.*)')
  if latest == bucket.raw and #entries < MAX_BYTES then return base, entries end
end

-- note adds an entry. Only a call that is far ahead begins a journal.
function journal.note(bucket, verb, n, at, id, far)
  if bucket.algorithm.exact then return end
  if bucket.journal == nil then
    bucket.base, bucket.journal = read(bucket)
    bucket.journal = bucket.journal or false
  end
  if not bucket.journal and far then bucket.base, bucket.journal = bucket.algorithm.save(bucket), '' end
  if bucket.journal then bucket.journal = format('%s\n%d %s %d %d %s', bucket.journal, now, verb, n, at, id) end
end

-- cancel reports whether it could take a call out of a bucket.
function journal.cancel(bucket, id)
  if bucket.algorithm.exact then return false end
  if bucket.journal == nil then bucket.base, bucket.journal = read(bucket) end
  if not bucket.journal or not string.find(bucket.journal .. '\n', ' ' .. id .. '\n', 1, true) then return false end
  local present, raw, kept = now, bucket.base, {}
  for entry, time, verb, n, at, call_id in string.gmatch(bucket.journal, '(\n(%d+) (%a+) (%S+) (%d+) (%S+))') do
    if call_id ~= id then
      now = time + 0
      bucket.algorithm.load(bucket, raw)
      bucket.algorithm[verb](bucket, n + 0, at + 0)
      raw = bucket.algorithm.save(bucket)
      kept[#kept + 1] = entry
    end
  end
  now = present
  bucket.journal = table.concat(kept)
  bucket.algorithm.load(bucket, raw)
  return true
end

-- drop forgets the journal of a bucket that is changed in a way that cannot be played again.
function journal.drop(bucket)
  bucket.journal = false
end

function journal.save(bucket)
  call('SET', key.line('journal', bucket.id), bucket.raw .. '\n' .. bucket.base .. bucket.journal, 'PX', ttl(state.booked + 0))
end

return journal
