-- A waiter that needs the buckets of several keys could find one of them taken
-- each time that another has room. So while it is parked it keeps a claim on
-- those that it has already waited for and, if it is costly, on its own tenant's.
-- A later waiter may still use such a bucket, if that does not make the claimant later.
--
-- claims  hash of bucket -> "amount time waiter", for its earliest claimant
-- luacheck: read globals key limits now state

local places, classes, parking = use('places'), use('classes'), use('parking')
local CLAIMS = key.line('claims')
-- How long a call will hold a slot is not known, so a slot is kept from this long before it is needed.
local SLOT_LEAD = 5 * SECOND

local claims = {}
local several
do
  local first
  for _, l in ipairs(limits) do
    if l.per ~= '-' and l.per ~= 'worker' then
      first = first or l.per
      several = several or l.per ~= first
    end
  end
end

-- drawn_on lists the buckets of keys from which a cost takes something.
local function drawn_on(list, cost)
  local buckets = {}
  for _, b in ipairs(several and list or buckets) do
    if b.keyed and b.algorithm.level and (cost[b.limit.unit] or 0) > 0 then buckets[#buckets + 1] = b end
  end
  return buckets
end

local function read(b)
  local amount, time, name = match(call('HGET', CLAIMS, b.id) or '', '(%d+) (%d+) (%S+)')
  return amount and {amount = amount + 0, time = time + 0, name = name}
end

-- holds reports whether a claim is another's, who is parked behind some other
-- bucket, is earlier than an entry and can be started.
local function holds(claim, b, entry)
  if not claim or claim.name == entry.place.name then return false end
  local p = places.read(claim.name)
  if not p then
    call('HDEL', CLAIMS, b.id)
    return false
  end
  local spot, parked_behind = parking.position(p.lane)
  if not spot or parked_behind == '' or parked_behind == b.id or not classes.is_live(p.lane.class) then return false end
  claim.lane, claim.spot, claim.parked_behind = p.lane, spot, parked_behind
  local order = classes.order(p.lane)
  return order < entry.order or order == entry.order and spot.ticket < entry.ticket
end

local function delays(claim, b, n)
  local time, guess = b.algorithm.earliest(b, claim.amount, n)
  if b.algorithm.release then return guess and claim.time - now < SLOT_LEAD + 2 * (state.took or 0) end
  return time > max(claim.time, now)
end

-- against returns a bucket that an entry's waiter must leave to an earlier one.
function claims.against(entry, list, cost)
  for _, b in ipairs(drawn_on(list, cost)) do
    local claim = read(b)
    if holds(claim, b, entry) and delays(claim, b, cost[b.limit.unit]) then
      parking.pin(claim.lane, claim.spot, claim.parked_behind)
      return b
    end
  end
end

-- stake records the claims of a waiter that is parked behind a bucket until a time.
-- Nobody knows when a slot comes free. While it waits for one, it keeps only slots
-- that come before that one, a tenant's first, so no stranger waits for its tenant.
function claims.stake(entry, list, cost, parked_behind, time)
  local for_slot, passed = parked_behind.algorithm.release, false
  for _, b in ipairs(drawn_on(list, cost)) do
    local claim, tenants = read(b), b.limit.per == 'tenant'
    local mine = claim and claim.name == entry.place.name
    local wanted = mine or tenants and (cost[parked_behind.limit.unit] or 0) > 1
    if b == parked_behind then
      wanted, passed = true, true
    elseif for_slot then
      wanted = wanted and b.algorithm.release and (tenants or not passed and parked_behind.limit.per ~= 'tenant')
    end
    if wanted and not holds(claim, b, entry) then
      call('HSET', CLAIMS, b.id, format('%d %d %s', cost[b.limit.unit], time, entry.place.name))
    elseif mine then
      call('HDEL', CLAIMS, b.id)
    end
  end
end

return claims
