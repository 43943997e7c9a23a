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
  for _, limit in ipairs(limits) do
    if limit.per ~= '-' and limit.per ~= 'worker' then
      first = first or limit.per
      several = several or limit.per ~= first
    end
  end
end

-- drawn_on lists the buckets of keys from which a cost takes something.
local function drawn_on(list, cost)
  local buckets = {}
  for _, bucket in ipairs(several and list or buckets) do
    if bucket.keyed and bucket.algorithm.level and (cost[bucket.limit.unit] or 0) > 0 then buckets[#buckets + 1] = bucket end
  end
  return buckets
end

local function read(bucket)
  local amount, time, name = match(call('HGET', CLAIMS, bucket.id) or '', '(%d+) (%d+) (%S+)')
  return amount and {amount = amount + 0, time = time + 0, name = name}
end

-- holds reports whether a claim is another's, who is parked behind some other
-- bucket, is earlier than an entry and can be started.
local function holds(claim, bucket, entry)
  if not claim or claim.name == entry.place.name then return false end
  local place = places.read(claim.name)
  if not place then
    call('HDEL', CLAIMS, bucket.id)
    return false
  end
  local spot, parked_behind = parking.position(place.lane)
  if not spot or parked_behind == '' or parked_behind == bucket.id or not classes.is_live(place.lane.class) then return false end
  claim.lane, claim.spot, claim.parked_behind = place.lane, spot, parked_behind
  local order = classes.order(place.lane)
  return order < entry.order or order == entry.order and spot.ticket < entry.ticket
end

local function delays(claim, bucket, n)
  local time, guess = bucket.algorithm.earliest(bucket, claim.amount, n)
  if bucket.algorithm.release then return guess and claim.time - now < SLOT_LEAD + 2 * (state.took or 0) end
  return time > max(claim.time, now)
end

-- against returns a bucket that an entry's waiter must leave to an earlier one.
function claims.against(entry, list, cost)
  for _, bucket in ipairs(drawn_on(list, cost)) do
    local claim = read(bucket)
    if holds(claim, bucket, entry) and delays(claim, bucket, cost[bucket.limit.unit]) then
      parking.pin(claim.lane, claim.spot, claim.parked_behind)
      return bucket
    end
  end
end

-- stake records the claims of a waiter that is parked behind a bucket until a time.
-- Nobody knows when a slot comes free. While it waits for one, it keeps only slots
-- that come before that one, a tenant's first, so no stranger waits for its tenant.
function claims.stake(entry, list, cost, parked_behind, time)
  local for_slot, passed = parked_behind.algorithm.release, false
  for _, bucket in ipairs(drawn_on(list, cost)) do
    local claim, tenants = read(bucket), bucket.limit.per == 'tenant'
    local mine = claim and claim.name == entry.place.name
    local wanted = mine or tenants and (cost[parked_behind.limit.unit] or 0) > 1
    if bucket == parked_behind then
      wanted, passed = true, true
    elseif for_slot then
      wanted = wanted and bucket.algorithm.release and (tenants or not passed and parked_behind.limit.per ~= 'tenant')
    end
    if wanted and not holds(claim, bucket, entry) then
      call('HSET', CLAIMS, bucket.id, format('%d %d %s', cost[bucket.limit.unit], time, entry.place.name))
    elseif mine then
      call('HDEL', CLAIMS, bucket.id)
    end
  end
end

return claims
