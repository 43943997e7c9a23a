-- A waiter that needs the buckets of several keys could find one of them empty each time that
-- another has room, and never go. So while the waiter is parked it has a claim on the buckets that
-- it has already waited for, and on its tenant's if it costs more than one unit. A later waiter may
-- still use a claimed bucket, if that does not delay the claimant.
--
-- claims  hash of bucket -> "amount time waiter": what the bucket's earliest claimant needs, and when
-- luacheck: read globals key limits now state

local places, classes, parking = use('places'), use('classes'), use('parking')
local CLAIMS = key.line('claims')
-- How long a call will hold a slot is not known, so a slot is kept from this long before the claimant needs it.
local SLOT_LEAD = 5 * SECOND

local claims = {}
local has_several_keys
do
  local first_key
  for _, limit in ipairs(limits) do
    if limit.per ~= '-' and limit.per ~= 'worker' then
      first_key = first_key or limit.per
      has_several_keys = has_several_keys or limit.per ~= first_key
    end
  end
end

-- claimable lists the keyed buckets from which a cost takes something. A policy with one key needs no claims.
local function claimable(list, cost)
  local buckets = {}
  if not has_several_keys then return buckets end
  for _, bucket in ipairs(list) do
    if bucket.keyed and bucket.algorithm.level and (cost[bucket.limit.unit] or 0) > 0 then buckets[#buckets + 1] = bucket end
  end
  return buckets
end

local function read_claim(bucket)
  local amount, time, name = match(call('HGET', CLAIMS, bucket.id) or '', '(%d+) (%d+) (%S+)')
  return amount and {amount = amount + 0, time = time + 0, name = name}
end

-- binds reports whether an entry must respect a claim on a bucket. It must if the claimant is another waiter
-- that goes before the entry, that a puller could start, and that is parked behind some other bucket.
-- It adds the claimant's position to the claim.
local function binds(claim, bucket, entry)
  if not claim or claim.name == entry.place.name then return false end
  local claimant = places.read(claim.name)
  if not claimant then
    call('HDEL', CLAIMS, bucket.id)
    return false
  end
  local spot, parked_behind = parking.spot_of(claimant.lane)
  local parked_elsewhere = spot and parked_behind ~= '' and parked_behind ~= bucket.id
  if not parked_elsewhere or not classes.is_live(claimant.lane.class) then return false end
  claim.lane, claim.spot, claim.parked_behind = claimant.lane, spot, parked_behind
  local order = classes.order(claimant.lane)
  return order < entry.order or order == entry.order and spot.ticket < entry.ticket
end

-- would_delay reports whether taking an amount from a bucket would make its claimant later.
local function would_delay(claim, bucket, amount)
  local time, guess = bucket.algorithm.earliest(bucket, claim.amount, amount)
  if bucket.algorithm.release then return guess and claim.time - now < SLOT_LEAD + 2 * (state.took or 0) end
  return time > max(claim.time, now)
end

-- against returns a bucket that an entry must leave to an earlier waiter, or nil.
function claims.against(entry, list, cost)
  for _, bucket in ipairs(claimable(list, cost)) do
    local claim = read_claim(bucket)
    if binds(claim, bucket, entry) and would_delay(claim, bucket, cost[bucket.limit.unit]) then
      parking.pin(claim.lane, claim.spot, claim.parked_behind)
      return bucket
    end
  end
end

-- stake records the claims of an entry that is about to be parked behind a bucket until a time.
--
-- Nobody knows when a slot comes free. So an entry that waits for a slot claims only other slots, and only
-- in a fixed order: its tenant's first, then those of the limits that are listed before the awaited one.
-- No other tenant then waits for this tenant's slot.
function claims.stake(entry, list, cost, awaited, time)
  local awaits_slot, past_awaited = awaited.algorithm.release, false
  for _, bucket in ipairs(claimable(list, cost)) do
    local claim, is_tenants = read_claim(bucket), bucket.limit.per == 'tenant'
    local claimed_already = claim and claim.name == entry.place.name
    local wanted = claimed_already or is_tenants and (cost[awaited.limit.unit] or 0) > 1
    if bucket == awaited then
      wanted, past_awaited = true, true
    elseif awaits_slot then
      local comes_first = is_tenants or not past_awaited and awaited.limit.per ~= 'tenant'
      wanted = wanted and bucket.algorithm.release and comes_first
    end
    if wanted and not binds(claim, bucket, entry) then
      call('HSET', CLAIMS, bucket.id, format('%d %d %s', cost[bucket.limit.unit], time, entry.place.name))
    elseif claimed_already then
      call('HDEL', CLAIMS, bucket.id)
    end
  end
end

return claims
