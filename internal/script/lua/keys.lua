-- The names of a policy's keys. All share the hash tag of KEYS[1], the state hash.
-- The limits are in format version 1, which every release reads and writes, so
-- that a mixed fleet stays inside one quota. The line is in version 2, and the calls' records in version 3.

local prefix = string.sub(KEYS[1], 1, -6)
local key = {state = KEYS[1], rules = prefix .. 'rules'}

-- limits names a bucket by its ID, or one of: log:ID, once:NONCE, cooling, places.
function key.limits(name) return prefix .. name end

-- line names one of: places, due, out, tenants, totals, classes, turns, oldest,
-- flows, where, parked, drawn, claims, voided, breakers, spend; or with a part, one of: lane,
-- ready, more, held, journal, evidence, unsettled, reserved, spenders. The module that keeps each says what it holds.
local line_prefix
function key.line(name, part)
  line_prefix = line_prefix or 'sluice:v2' .. string.sub(prefix, 10)
  return part and line_prefix .. name .. ':' .. part or line_prefix .. name
end

-- records names one of: calls, leases, means, charged:CALL, quote:CALL, ledger:MONTH, undone:PULLER, share:BUCKET, sums:BEGAN,
-- account:TENANT, holder:MARK, jobs, job-leases, job-tasks, spent.
function key.records(name) return 'sluice:v3' .. string.sub(prefix, 10) .. name end
