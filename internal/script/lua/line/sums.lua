-- Running sums of who waits, from which ahead.lua works out who goes first. They are kept only for a while after a forecast or a
-- look-up has needed them, so other lines pay nothing. They never count more than waits, even while they are being built.
--
-- Each lane is counted under its holder: the bucket that it is parked behind, or READY. A tenant's lanes under
-- one holder and at one priority are summed, and the tenants are summed in bins by their tickets; see turns.lua.
--
-- sums:BEGAN         hash of lane -> "holder tally", and of "holder tenant!priority" -> tally
-- sums:BEGAN:HOLDER  hash of "priority bin" -> tally
-- A tally is like a cost. Beside the waiters' units it has "#calls", "#tickets" and, in a bin, "#tenants".
--
-- The state's "sums" is "began size cursor": when the sums were begun, the line's size as they know it,
-- and the cursor of the scan that builds them, or "-" once that is done.
-- An older worker changes the line's size behind their back, and they are then begun anew.
-- luacheck: read globals bucket_of forget head key limits now parse_cost put state ttl

local places, lanes, turns = use('places'), use('lanes'), use('turns')
local READY = '-'
local LASTS = 600 * SECOND
local PAGE = 25            -- how many lanes one run adds while the sums are being built
local BINS_PER_DOUBLING = 4
local MAX_BINS = 500       -- more than so many under one holder are not read
local REFILL_COUNTED = 10 * SECOND

local sums = {READY = READY}
local began, known_size, cursor = match(state.sums or '0 0 -', '(%d+) (%d+) (%S+)')
local function are_current() return now - began < LASTS and known_size + 0 == places.size_at_start end

local function decode(text)
  local tally = {}
  for unit, n in string.gmatch(text or '', '([^,=]+)=(%d+)') do tally[unit] = n + 0 end
  return tally
end

local function add(tally, other, sign)
  for unit, n in pairs(other) do tally[unit] = max((tally[unit] or 0) + sign * n, 0) end
  return tally
end

local function records_key() return key.records('sums:' .. began) end

local function bins_key(holder) return key.records('sums:' .. began .. ':' .. holder) end

local expiring = {}
local function write(hash, field, lead, tally)
  if (tally['#calls'] or 0) == 0 then
    expiring[hash] = nil
    return call('HDEL', hash, field)
  end
  local text = lead
  for unit, n in pairs(tally) do text = format('%s%s=%d,', text, unit, min(n, 1e15)) end
  call('HSET', hash, field, text)
  if not expiring[hash] then expiring[hash] = call('PEXPIRE', hash, ttl(began + LASTS)) end
end

local function add_to_bin(holder, lane, tenant_tally, sign)
  if (tenant_tally['#calls'] or 0) == 0 then return end
  local bin = floor(BINS_PER_DOUBLING * math.log(max(tenant_tally['#tickets'], 1)) / math.log(2))
  local field = format('%s %d', lane.priority, bin)
  local tally = add(decode(call('HGET', bins_key(holder), field)), tenant_tally, sign)
  write(bins_key(holder), field, '', add(tally, {['#tenants'] = 1}, sign))
end

-- of_tenant returns the tally of a lane's tenant, at the lane's priority, under a holder.
function sums.of_tenant(holder, lane)
  return decode(call('HGET', records_key(), holder .. ' ' .. lane.turn))
end

-- replace changes a lane's part in its tenant's tally under a holder, and so that tenant's bin.
local function replace(holder, lane, old, new)
  local tenant_tally = sums.of_tenant(holder, lane)
  add_to_bin(holder, lane, tenant_tally, -1)
  add(add(tenant_tally, old, -1), new, 1)
  add_to_bin(holder, lane, tenant_tally, 1)
  write(records_key(), holder .. ' ' .. lane.turn, '', tenant_tally)
end

-- can_go_soon is how many waiters of a lane their own keyed limits let go soon. A lane is parked only when its turn
-- comes, so a ready lane's tenant may well be at its cap. The limit that the lane is parked behind does not count.
local function can_go_soon(lane, cost, holder)
  if head.has_rules and use('paused').of(lane.tenant).paused then return 0 end
  local calls = math.huge
  for _, limit in ipairs(limits) do
    local n, is_keyed = cost[limit.unit] or 0, limit.per ~= '-' and limit.per ~= 'worker'
    local bucket = n > 0 and is_keyed and not limit.member and bucket_of(limit, lane.keys)
    if bucket and bucket.id ~= holder then
      local refill = bucket.period > 0 and bucket.amount * REFILL_COUNTED / bucket.period or 0
      calls = min(calls, floor((max(bucket.algorithm.level(bucket), 0) + refill) / n))
    end
  end
  return calls
end

-- measure returns a lane's holder and its tally. Each waiter is taken to cost what the first does.
local function measure(lane)
  local first = lanes.at(lane, 0)
  if not first then return READY, {} end
  local _, parked_behind = use('parking').spot_of(lane)
  local holder, cost = parked_behind ~= '' and parked_behind or READY, parse_cost(first.cost)
  local calls = min(lanes.length(lane), can_go_soon(lane, cost, holder))
  local tally = {['#calls'] = calls, ['#tickets'] = calls * turns.step(first)}
  for unit, n in pairs(cost) do tally[unit] = calls * n end
  return holder, tally
end

local function count(lane)
  local old_holder, old_text = match(call('HGET', records_key(), lane.name) or '', '(%S+) (.*)')
  local old, holder, new = decode(old_text), measure(lane)
  if old_holder and old_holder ~= holder then
    replace(old_holder, lane, old, {})
    old = {}
  end
  if old['#calls'] or (new['#calls'] or 0) > 0 then replace(holder, lane, old, new) end
  write(records_key(), lane.name, holder .. ' ', new)
end

local has_scanned = false
local function build_on()
  if cursor == '-' or has_scanned then return end
  local page = call('ZSCAN', key.line('oldest'), cursor, 'COUNT', PAGE)
  for i = 1, #page[2], 2 do places.touch(places.lane(page[2][i])) end
  has_scanned, cursor = true, page[1] + 0 == 0 and '-' or page[1]
end

-- update counts the lanes that have changed in this run, if the sums are being kept.
function sums.update()
  if not are_current() then return forget('sums') end
  build_on()
  for _, lane in ipairs(places.take_touched()) do count(lane) end
  local raw = format('%d %d %s', began, places.size, cursor)
  if raw ~= state.sums then put('sums', raw) end
end

-- require brings the sums up to date, and begins them if they are not being kept.
function sums.require()
  if not are_current() then began, known_size, cursor = format('%d', places.stamp()), places.size_at_start, '0' end
  sums.update()
end

function sums.are_whole() return cursor == '-' end

-- bins lists the tallies of a holder's bins, each with its priority.
function sums.bins(holder)
  local bins = {}
  local fields = call('HLEN', bins_key(holder)) <= MAX_BINS and call('HGETALL', bins_key(holder)) or {}
  for i = 1, #fields, 2 do bins[#bins + 1] = {priority = match(fields[i], '%S+') + 0, tally = decode(fields[i + 1])} end
  return bins
end

return sums
