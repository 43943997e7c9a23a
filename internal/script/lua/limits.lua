-- Turns a request into the buckets that it draws on, and decides when it fits.
--
-- A bucket is one limit's state for one value of its key. A bucket is keyed if other values have
-- buckets of their own, and shared if every call of this worker draws on it. It parks if a lane that
-- waits for it holds up no other lane, as with a keyed bucket or a budget. Its algorithm gives:
--   load(bucket, raw)           read the stored string, which is false for a new bucket
--   earliest(bucket, n, ahead)  when n fits after `ahead` more has been taken; a second
--                               result of true marks a guess, for which no call can be booked
--   take(bucket, n, at, id)     charge n for a call at that time
--   undo(bucket, n, at, id)     give back what is safe of a call that was never made
--   adjust(bucket, n, at)       settle a call: n > 0 is a debt and n < 0 a refund
--   level(bucket)               what remains, and when the bucket is full again
--   save(bucket)                the string to store, and when it may be forgotten
-- and, where they apply:
--   saves(bucket, n, time)      whether a call of n can be that much later with no quota lost
--   release(bucket, id)         free a call's slot; only a concurrency limit has this
--   pays_after                  set if a call's cost delays the next call, not itself
--   unbounded                   set if no cost is too large
--   stateless                   set if it keeps its own keys, and has no string to load
--   exact                       set if undo leaves nothing of a call, however far ahead
--   recheck                     the longest that a lane stays parked behind it unseen
-- What fits at one time must fit at any later one.
-- luacheck: read globals key now put state ttl
-- luacheck: globals head keep_until

-- The policy's settings, where "-" stands for none:
--   worker         the name of the limiter that sent this run
--   slack          how far a keyed bucket may push a booking past the shared buckets' time, which are held until then
--   cooldown_per   the key whose values have cooldowns of their own
--   learning       "1" if refusals lower the rate
--   ceiling        the longest cooldown
--   calendar_span  "from,to": the times that the fixed windows' boundaries cover
--   credential     the marks of that limiter's credentials; see feedback/scopes.lua
--   pool           the members, like ",east,!spare", where "!" marks a standby
--   strict         the limits that fail a request rather than have it wait, like ",daily,"
--   turn_unit      the unit by which tenants take turns
--   records_digit  "1" if calls have records; see parts/records.lua
--   accounts_digit "1" if every tenant has an account of its own; see feedback/accounts.lua
local worker, slack, cooldown_per, learning, ceiling, calendar_span, credential, pool, strict, turn_unit, records_digit,
  accounts_digit = match(ARGV[2], '(%S+) (%d+) (%S+) (%d) (%d+) (%S+) (%S+) (%S+) (%S+) (%S+) (%d) (%d)')
slack, pool, strict = tonumber(slack), pool ~= '-' and pool, strict ~= '-' and strict
local keeps_records, own_accounts = records_digit == '1', accounts_digit == '1'

-- Lua knows no time zones, so Go sends the windows' boundaries around its own time. If
-- Redis's time is outside them, the run ends here, and Go sends them again for that time.
if calendar_span ~= '-' then
  local from, to = match(calendar_span, '(%d+),(%d+)')
  local wall = now - head.skew
  if wall < tonumber(from) or wall >= tonumber(to) then return {'calendar', wall} end
end

local limits, has_worker_limits, has_shared_slots = {}, false, false
for i = 1, tonumber(ARGV[3]) do
  local name, kind, unit, per, amount, period, burst, extra =
    match(ARGV[3 + i], '(%S+) (%S+) (%S+) (%S+) (%d+) (%d+) (%d+) (.*)')
  limits[i] = {
    name = name, kind = kind, unit = unit, per = per, extra = extra, buckets = {},
    amount = tonumber(amount), period = tonumber(period), burst = tonumber(burst),
  }
  has_worker_limits, limits[i].routes = has_worker_limits or per == 'worker', match(per, ':(.*)')
  if pool or strict or unit == MONEY then
    local limit = limits[i]
    limit.member, limit.strict = match(name, '^(.*)/'), strict and string.find(strict, ',' .. name .. ',', 1, true)
    has_shared_slots = has_shared_slots or kind == 'slots' and not limit.member
    limit.settles = unit == MONEY or limit.strict and unit ~= 'requests' and unit ~= SLOTS
  end
end

local paused = head.has_rules and call('HGET', key.rules, '@paused')
local touched = {}

-- quota_for returns a bucket's amount, period and burst. The first of these counts: an operator's numbers for this value,
-- the config's for this value, the same two for the value's first parts, an operator's for the limit, the config's for the limit.
local function quota_for(limit, value)
  if limit.amount + limit.burst == 0 then return 0, 0, 0 end
  local rule
  while value ~= '' and not rule do
    rule = head.has_rules and call('HGET', key.rules, limit.name .. '=' .. value)
    if not rule and limit.extra ~= '' then
      local _, last = string.find(limit.extra, ' ' .. value .. '=', 1, true)
      rule = last and match(limit.extra, '%S+', last + 1)
    end
    value = match(value, '^(.*),') or ''
  end
  if not rule and head.has_rules then
    if limit.rule == nil then limit.rule = call('HGET', key.rules, limit.name) end
    rule = limit.rule
  end
  if not rule then return limit.amount, limit.period, limit.burst end
  local amount, period, burst = match(rule, '(%d+),(%d+),(%d+)')
  return tonumber(amount), tonumber(period), tonumber(burst)
end

-- implicit_limit makes a limit that is not in the config, such as one that follows the API's replies.
local function implicit_limit(name, kind, unit, per)
  return {name = name, kind = kind, unit = unit, per = per, extra = '', amount = 0, period = 0, burst = 0, buckets = {}}
end

-- get_bucket returns a limit's bucket for a value, which it loads once in a run.
local function get_bucket(limit, value)
  local bucket = limit.buckets[value]
  if bucket then return bucket end
  local id = limit.name .. ':' .. limit.kind
  bucket = {limit = limit, value = value, algorithm = use(limit.kind), keyed = limit.per ~= '-' and limit.per ~= 'worker'}
  bucket.parks = bucket.keyed or limit.unit == MONEY
  if limit.settles then bucket.algorithm = use('unsettled').around(bucket.algorithm) end
  bucket.amount, bucket.period, bucket.burst = quota_for(limit, value)
  local raw
  if limit.per == '-' then
    bucket.id, raw = id, state[id]
  else
    bucket.id = id .. ':' .. value
    raw = not bucket.algorithm.stateless and call('GET', key.limits(bucket.id))
  end
  bucket.raw = raw or false
  bucket.algorithm.load(bucket, bucket.raw)
  limit.buckets[value] = bucket
  touched[#touched + 1] = bucket
  return bucket
end

-- value_of reads one key from a list such as "&model=m&tenant=t". Of several keys, as in "tenant,base", it joins the values
-- by commas. The per of a limit on some routes ends in their names, as in "tenant:search,list", so that limit is always keyed.
local function value_of(keys, per)
  if per == '-' then return '' end
  if per == 'worker' then return worker end
  local _, last = string.find(keys, '&' .. per .. '=', 1, true)
  if last then return match(keys, '^[^&]*', last + 1) end
  if not string.find(per, '[,:]') then return '' end
  return (string.gsub(match(per, '^[^:]*'), '[^,]+', function(name) return value_of(keys, name) end))
end

-- bucket_of returns the bucket of a limit that a call with some keys draws on, or nil if the limit is for other routes.
local function bucket_of(limit, keys)
  local applies = not limit.routes or string.find(',' .. limit.routes .. ',', ',' .. value_of(keys, 'route') .. ',', 1, true)
  return applies and get_bucket(limit, value_of(keys, limit.per)) or nil
end

-- parse_cost reads "tokens=9,requests=2". A call is one request and takes one slot, unless its cost says otherwise.
local costs = {['-'] = {requests = 1, [SLOTS] = 1}}
local function parse_cost(text)
  if costs[text] then return costs[text] end
  local cost = {requests = 1, [SLOTS] = 1}
  costs[text] = cost
  for unit, n in string.gmatch(text, '([^,=]+)=(%-?%d+)') do cost[unit] = tonumber(n) end
  return cost
end

-- limits_for lists the limits that apply at a pool's member, or with '' those that apply to all.
local by_member = {}
local function limits_for(member)
  if not pool then return limits end
  if by_member[member] then return by_member[member] end
  local list = {}
  for i = 1, #limits do
    if (limits[i].member or member) == member then list[#list + 1] = limits[i] end
  end
  by_member[member] = list
  return list
end

-- list_buckets lists the policy's buckets for some keys, and a pool member's too if the keys name one.
-- The first list.own of them are those of configured limits. A call that is free draws on no budget.
local function list_buckets(keys, cost, reports)
  local list, member = {}, pool and value_of(keys, '@member')
  local applying = limits_for(member)
  for i = 1, #applying do
    local limit = applying[i]
    if limit.unit ~= MONEY or cost[MONEY] ~= 0 then list[#list + 1] = bucket_of(limit, keys) end
  end
  list.own = #list
  if member and member ~= '' then
    list.member, list.keys = member, keys
    if has_shared_slots then use('share').add_buckets(list, member, keys) end
  end
  if reports or state.heard then use('feedback').add_buckets(list, keys, cost, reports) end
  if head.has_rules then use('paused').add_bucket(list, keys) end
  return list
end

-- buckets_for lists the buckets that a request draws on. reports is set if its reply will be reported. Other requests
-- draw on the buckets that follow the API only once some reply has been, which the state's "heard" says.
-- The last list is kept, since a run's requests are mostly alike, and so are the members' buckets; see pool/members.lua.
-- last.clear follows anything that may change which buckets a request draws on.
local last = {}
function last.clear() last.keys, last.members = nil, nil end

local function buckets_for(keys, cost, reports)
  if reports and keys == last.keys and cost == last.cost then return last.list end
  local list = list_buckets(keys, cost, reports)
  if pool and not list.member then
    use('pool').add_buckets(list, keys, cost, reports)
  elseif reports then
    last.keys, last.cost, last.list = keys, cost, list
  end
  return list
end

-- with_member chooses the pool's member for a request that fits at a time, and returns the list with that member's buckets.
local function with_member(list, at)
  return list.options and use('pool').choose(list, at) or list
end

local function too_large(list, cost)
  for i = 1, list.own do
    local bucket = list[i]
    if (cost[bucket.limit.unit] or 0) > bucket.burst and not bucket.algorithm.unbounded then return bucket end
  end
end

-- final_verdict returns nil for a request that may wait. For any other it returns TOO_LARGE or SPENT,
-- when the request would fit, and the bucket that refuses it.
local function final_verdict(list, cost)
  local large = too_large(list, cost)
  if large then return TOO_LARGE, now, large end
  if list.refusal then return unpack(list.refusal) end
  if strict and not paused and not list.paused then return use('unsettled').spent(list, cost) end
end

-- decide returns when the request fits, the bucket that binds, and whether
-- a call can be booked for that time. ahead maps a bucket's ID to the cost that goes first.
local function decide(list, cost, ahead)
  local at, shared_at, binding, firm = now, now, nil, true
  for i = 1, #list do
    local bucket = list[i]
    local time, guess = bucket.algorithm.earliest(bucket, cost[bucket.limit.unit] or 0, ahead and ahead[bucket.id] or 0)
    if guess then firm = false end
    if time > at then at, binding = time, bucket end
    if time > shared_at and not bucket.keyed then shared_at = time end
  end
  return min(at, now + NEVER), binding, firm and at - shared_at <= slack
end

-- journaling is true while some call is booked further ahead than JOURNAL_FROM; see parts/journal.lua.
local journaling = (state.booked or 0) + 0 > now

-- charge books a call for a time in every bucket of its list.
local function charge(list, cost, at, id)
  local far = at - now > JOURNAL_FROM
  if far then
    journaling = true
    put('booked', format('%d', max(at, (state.booked or 0) + 0)))
  end
  for i = 1, #list do
    local bucket = list[i]
    if journaling then use('journal').note(bucket, 'take', cost[bucket.limit.unit] or 0, at, id or '-', far) end
    bucket.algorithm.take(bucket, cost[bucket.limit.unit] or 0, at, id)
    bucket.dirty = true
  end
  head.admitted, head.dirty = head.admitted + 1, true
end

-- tightest_bucket returns the configured bucket that has room for the fewest calls of this cost.
local function tightest_bucket(list, cost)
  if list.own == 1 then return list[1] end
  local best, fewest
  for i = 1, list.own do
    local bucket = list[i]
    local left = bucket.algorithm.level(bucket) / max(cost[bucket.limit.unit] or 0, 1)
    if not best or left < fewest then best, fewest = bucket, left end
  end
  return best
end

local function label(bucket)
  return bucket.label or bucket.limit.name
end

-- probe makes the answer to a request that fits at a time. It names the bucket that binds, unless it is given another name.
local function probe(verdict, at, bucket, name)
  local remaining, full_at, capacity = 0, at, 0
  if bucket and bucket.algorithm.level then
    remaining, full_at = bucket.algorithm.level(bucket)
    capacity = bucket.burst
  end
  return {
    verdict = verdict, wait = at - now, remaining = max(remaining, 0), capacity = capacity,
    reset_after = min(max(full_at - now, 0), NEVER), limit = name or bucket and label(bucket),
  }
end

local function save_buckets()
  for i = 1, #touched do
    local bucket = touched[i]
    if bucket.dirty then
      local raw, expires = bucket.algorithm.save(bucket)
      if raw and bucket.limit.per == '-' then
        put(bucket.id, raw)
        keep_until = max(keep_until, expires)
      elseif raw then
        call('SET', key.limits(bucket.id), raw, 'PX', ttl(expires))
        if head.skew > 0 then keep_until = max(keep_until, expires) end
      end
      bucket.raw, bucket.dirty = raw, false
      if bucket.journal then use('journal').save(bucket) end
    end
  end
end
