-- Each call of a policy that counts money, or that waits for its calls to be settled, has a record.
-- An open record holds the call's reservation, for as long as the call's process renews its lease.
-- A charged record holds an amount that is in the ledger too, and that the call's ending may still replace.
-- Only rebook changes what a record holds, and it writes the budgets and the ledger together.
--
-- calls         hash of call -> its open record, "at budgets cost keys". budgets names the
--               budgets that the policy had when it admitted the call, like ",all,each,"
-- leases        sorted set of those calls, by when their leases end
-- charged:CALL  a charged record, "amount estimated at budgets cost keys"
-- luacheck: read globals journaling key limits muldiv now on_save parse_cost ttl

local CALLS, LEASES = key.records('calls'), key.records('leases')
local KEPT_FOR = 400 * 86400 * SECOND -- an open record waits this long for the script to run again
local PAGE = 200
local NOTHING = {amount = 0, estimated = false}

local records = {}
local any_opened = false

local budget_names = ','
for _, limit in ipairs(limits) do
  if limit.unit == MONEY then budget_names = budget_names .. limit.name .. ',' end
end

local function charged_key(id) return key.records('charged:' .. id) end

local function reservation_of(record) return parse_cost(record.cost)[MONEY] or 0 end

local function encode(record)
  return format('%d %s %s %s', record.at, record.budgets, record.cost, record.keys)
end

local function decode(id, raw)
  local at, budgets, cost, keys = match(raw, '(%d+) (%S+) (%S+) (.*)')
  return {id = id, at = at + 0, budgets = budgets, cost = cost, keys = keys}
end

-- read returns a call's record, or nil. record.held is what the budgets hold for the call.
-- record.charge is what the ledger has for it, and nil while the record is open.
function records.read(id)
  local open = call('HGET', CALLS, id)
  if open then
    local record = decode(id, open)
    record.held = reservation_of(record)
    return record
  end
  local amount, estimated, raw = match(call('GET', charged_key(id)) or '', '(%d+) (%d) (.*)')
  if not raw then return nil end
  local record = decode(id, raw)
  record.held, record.charge = amount + 0, {amount = amount + 0, estimated = estimated == '1'}
  return record
end

-- blank returns a record that holds nothing, for a call that has none.
function records.blank(id, keys, at)
  return {id = id, at = at, budgets = budget_names, cost = '-', keys = keys, held = 0, charge = NOTHING}
end

local function store_open(record, expires)
  call('HSET', CALLS, record.id, encode(record))
  call('ZADD', LEASES, format('%d', expires or now + SLOT_LEASE), record.id)
  any_opened = true
end

-- open writes the record of a call that has been charged its cost. It replaces any open record of that call.
function records.open(id, keys, cost, at)
  store_open({id = id, at = at, budgets = budget_names, cost = cost, keys = keys})
end

-- budgets_of lists the buckets that hold a record's money. A window that began after the call holds none of it.
local function budgets_of(record)
  local buckets = {}
  for _, bucket in ipairs(use('unsettled').buckets_of(record.keys)) do
    local was_charged = bucket.limit.unit == MONEY and string.find(record.budgets, ',' .. bucket.limit.name .. ',', 1, true)
    if was_charged and bucket.start <= record.at then buckets[#buckets + 1] = bucket end
  end
  return buckets
end

-- rebook has the budgets and the ledger hold a charge for a call. With no charge, the budgets hold its reservation.
function records.rebook(record, charge)
  local held = charge and charge.amount or reservation_of(record)
  if held ~= record.held then
    for _, bucket in ipairs(budgets_of(record)) do
      if journaling then use('journal').note(bucket, 'adjust', held - record.held, record.at, '-') end
      bucket.algorithm.adjust(bucket, held - record.held, record.at)
      bucket.dirty = true
    end
  end
  use('ledger')(record.keys, record.at, record.charge or NOTHING, charge or NOTHING)
  record.held, record.charge = held, charge
end

-- delete removes a record as it is stored. It must come before rebook.
function records.delete(record)
  if record.charge then return call('DEL', charged_key(record.id)) end
  call('HDEL', CALLS, record.id)
  call('ZREM', LEASES, record.id)
end

-- keep_charged stores a record that has been rebooked with a charge, for a time.
function records.keep_charged(record, lasts)
  local raw = format('%d %d %s', record.charge.amount, record.charge.estimated and 1 or 0, encode(record))
  call('SET', charged_key(record.id), raw, 'PX', ttl(now + lasts))
end

-- charge ends a call's reservation before the call's ending has come.
function records.charge(record, charge)
  records.delete(record)
  records.rebook(record, charge)
  records.keep_charged(record, LATE_ENDING)
  use('unsettled').close_all(record.keys, record.id)
  use('permit').freed(budgets_of(record))
end

-- renew extends a call's lease, by the usual length or until a time.
-- A call whose lease had run out, as in an outage, gets its reservation back.
function records.renew(record, expires)
  if record.charge then
    records.delete(record)
    records.rebook(record, nil)
  end
  store_open(record, expires)
  use('unsettled').keep_all(record.keys, record.id, parse_cost(record.cost), expires or now)
end

-- estimate is the charge for a call of which nothing more is known. A cost with no BASE_COST has only its reservation to go by.
local function estimate(record)
  local cost = parse_cost(record.cost)
  local answer = muldiv(cost[ANSWER_COST] or 0, use('means').get(record.keys), USUAL_ANSWER)
  return {amount = min((cost[BASE_COST] or record.held) + answer, record.held), estimated = true}
end

-- expire charges a page of the calls whose leases have run out. records.more_expired is set if there may be more.
function records.expire()
  local ids = call('ZRANGEBYSCORE', LEASES, '-inf', format('%d', now), 'LIMIT', 0, PAGE)
  for _, id in ipairs(ids) do
    local record = records.read(id)
    call('ZREM', LEASES, id)
    if record and not record.charge then records.charge(record, estimate(record)) end
  end
  records.more_expired = #ids == PAGE
end

on_save(function()
  if not any_opened then return end
  call('PEXPIRE', CALLS, ttl(now + KEPT_FOR))
  call('PEXPIRE', LEASES, ttl(now + KEPT_FOR))
end)

return records
