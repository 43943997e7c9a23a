-- A member's share of a concurrency limit that spans its pool. A member that hangs would otherwise come to hold every slot.
--
-- A member may hold its equal share. Each answer lets it hold somewhat more than it then held, for a while. So a member
-- that answers soon has all the slots that the others leave, and one that has stopped answering gets no more.
--
-- share:BUCKET  sorted set of the member's calls that hold a slot, by when each began. The shared limit's leases are
--               the truth: a call that has none there has ended, or its process has died
-- A bucket stores "allowed allowed_at answered_at": what answers have allowed and when, and the time of the last answer.
-- luacheck: read globals bucket_of get_bucket implicit_limit key limits_for now pool state ttl

local ALLOWED_FOR = 10 * SECOND
local PEAK_KEPT_FOR = 2 * SECOND -- calls often end together, and the last of them says little of how many there were
local GROWTH = 1.25
local MAX_CHECKS = 8 -- how many of a full member's calls one run checks against the leases
local CALLS_KEPT_FOR = 86400 * SECOND

local _, standbys = string.gsub(pool, ',!', '')
local _, member_count = string.gsub(pool, ',', '')
local sharers = member_count - standbys
local share = {exact = true, adjust = function() end, saves = function() return true end}

-- of returns a member's share of the bucket that a call draws on of one of the whole pool's limits, or nil if it needs none.
local function of(limit, member, keys)
  local whole = limit.kind == 'slots' and sharers > 1 and bucket_of(limit, keys)
  if not whole then return nil end
  limit.shares = limit.shares or {}
  if not limit.shares[member] then
    limit.shares[member] = implicit_limit('@share:' .. member .. '/' .. limit.name, 'share', SLOTS, limit.per)
    limit.shares[member].whole = limit
  end
  return get_bucket(limit.shares[member], whole.value)
end

function share.add_buckets(list, member, keys)
  for _, limit in ipairs(limits_for('')) do list[#list + 1] = of(limit, member, keys) end
end

function share.load(bucket, raw)
  local allowed, allowed_at, answered_at = match(raw or '0 0 0', '(%d+) (%d+) (%d+)')
  bucket.allowed, bucket.allowed_at, bucket.answered_at = allowed + 0, allowed_at + 0, answered_at + 0
  bucket.whole, bucket.label = get_bucket(bucket.limit.whole, bucket.value), bucket.limit.whole.name
  bucket.calls = key.records('share:' .. bucket.id)
end

local function held(bucket)
  bucket.held = bucket.held or call('ZCARD', bucket.calls)
  return bucket.held
end

local function equal_share(bucket) return math.ceil(bucket.whole.burst / sharers) end

local function most(bucket)
  return max(equal_share(bucket), now - bucket.allowed_at < ALLOWED_FOR and bucket.allowed or 0)
end

local function drop(bucket, id)
  bucket.held = held(bucket) - call('ZREM', bucket.calls, id)
end

-- drop_ended checks a few of the member's calls, others in each run.
local function drop_ended(bucket)
  if bucket.checked then return end
  bucket.checked = true
  local first = max(floor(now / 1000) % (held(bucket) + MAX_CHECKS) - MAX_CHECKS, 0)
  for _, id in ipairs(call('ZRANGE', bucket.calls, first, first + MAX_CHECKS - 1)) do
    if not call('ZSCORE', bucket.whole.leases, id) then drop(bucket, id) end
  end
end

-- The guess is that a member stays silent for as long again as it has been.
function share.earliest(bucket, n, ahead)
  local room = most(bucket) - ahead - n
  if n == 0 or bucket.whole.held <= room then return now end
  if held(bucket) > max(room, 0) then drop_ended(bucket) end
  if held(bucket) <= room then return now end
  bucket.oldest = bucket.oldest or (call('ZRANGE', bucket.calls, 0, 0, 'WITHSCORES')[2] or now) + 0
  return now + max(tonumber(state.took or SECOND), now - max(bucket.oldest, bucket.answered_at)), true
end

-- is_over reports whether a member already holds its equal share.
function share.is_over(bucket)
  return bucket.whole.held >= equal_share(bucket) and held(bucket) >= equal_share(bucket)
end

function share.take(bucket, n, at, id)
  if n == 0 then return end
  bucket.held = held(bucket) + call('ZADD', bucket.calls, format('%d', at), id)
  call('PEXPIRE', bucket.calls, ttl(now + CALLS_KEPT_FOR))
end

function share.undo(bucket, _, _, id) drop(bucket, id) end

-- free takes a call out of its member's shares. answered is true or false for a call that was made, and else nil.
function share.free(member, keys, id, answered)
  local buckets = {}
  share.add_buckets(buckets, member, keys)
  for _, bucket in ipairs(buckets) do
    local allowed = answered and floor(GROWTH * held(bucket)) + 1 or 0
    drop(bucket, id)
    if answered == false or answered and (allowed >= bucket.allowed or now - bucket.allowed_at > PEAK_KEPT_FOR) then
      bucket.allowed, bucket.allowed_at = allowed, now
    end
    if answered then bucket.answered_at = now end
    bucket.dirty = true
  end
end

function share.save(bucket)
  return format('%d %d %d', bucket.allowed, bucket.allowed_at, bucket.answered_at), now + 600 * SECOND
end

return share
