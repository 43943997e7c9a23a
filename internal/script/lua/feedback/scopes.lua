-- A scope is the calls that share some of: a credential, a model, a route and a
-- tenant. Its mask names which, as in "mr"; with none it is the whole API. A scope
-- that keeps failing gets a breaker, whose value is like "mr&MODEL&ROUTE".
-- In a pool every scope is one member's, and its mask begins with "p". A credential
-- is then "MEMBER:MARK", and a process's are joined by "/".
--
-- breakers  sorted set of their values, by when they may be forgotten
-- The state's "masks" is "until mask,mask", those that are in use. Its "credentials"
-- is "credential=until ", for each with which a puller has lately come.
-- luacheck: read globals get_bucket credential implicit_limit key now pool put state ttl value_of
-- luacheck: globals keep_until

local scopes = {}

-- A breaker of some calls parks their lanes. One of all that a puller can make stops that puller.
local of_some, of_puller = implicit_limit('@scope', 'breaker', 'requests', '@scope'), implicit_limit('@scope', 'breaker', 'requests', 'worker')

local function masks()
  local until_time, list = match(state.masks or '0 ', '(%d+) (.*)')
  return until_time + 0 > now and list or ''
end

-- credential_of picks a member's from the credentials of a process.
local function credential_of(all, member)
  if not pool then return all end
  local first = string.find('/' .. all, '/' .. member .. ':', 1, true)
  return first and match(all, '^[^/]*', first) or member .. ':-'
end

-- is_own reports whether this process still calls with a credential.
function scopes.is_own(with)
  return with == credential_of(credential, match(with, '^(.*):') or '')
end

-- traits returns what a call shares with others, by kind.
function scopes.traits(keys, with)
  local model = value_of(keys, 'model')
  if model == '' then model = value_of(keys, '@quota') .. value_of(keys, '@model') end
  local member = pool and (with and match(with, '^(.*):') or value_of(keys, '@member')) or ''
  return {
    p = member, c = with or credential_of(credential, member), m = model,
    r = value_of(keys, '@route'), t = value_of(keys, 'tenant'),
  }
end

local function value_of_scope(mask, traits)
  local value = mask
  for kind in string.gmatch(mask, '.') do value = value .. '&' .. traits[kind] end
  return value
end

-- another_can reports whether a puller with another credential can make the calls of a scope.
local function another_can(mask, traits)
  for all, until_time in string.gmatch(state.credentials or '', '(%S+)=(%d+)') do
    local other = credential_of(all, traits.p)
    if other ~= traits.c and until_time + 0 > now then
      local value = value_of_scope(mask, {p = traits.p, c = other, m = traits.m, r = traits.r, t = traits.t})
      local raw = call('GET', key.limits('@scope:breaker:' .. value))
      if not raw or match(raw, '^open') then return true end
    end
  end
end

function scopes.breaker(mask, traits)
  local value = value_of_scope(mask, traits)
  local known = of_some.buckets[value] or of_puller.buckets[value]
  if known then return known end
  local all = match(mask, '^p?c?$') or match(mask, '^p?c') and another_can(mask, traits)
  return get_bucket(all and of_puller or of_some, value)
end

-- by_value returns a breaker that the key breakers names.
function scopes.by_value(value)
  return of_puller.buckets[value] or get_bucket(of_some, value)
end

-- over lists the breakers of the scopes that a call is in, of those that have ever closed.
function scopes.over(traits)
  local list = {}
  for mask in string.gmatch(masks(), '(%a*),') do
    local bucket = scopes.breaker(mask, traits)
    if bucket.tripped_at > 0 then list[#list + 1] = bucket end
  end
  return list
end

-- remember keeps a breaker in sight, for as long as it is stored.
function scopes.remember(bucket)
  local _, expires = bucket.algorithm.save(bucket)
  local list, mask = masks(), match(bucket.value, '^%a*') .. ','
  if not string.find(',' .. list, ',' .. mask, 1, true) then list = list .. mask end
  put('masks', format('%d %s', max(expires, match(state.masks or '0', '%d+') + 0), list))
  keep_until = max(keep_until, expires)
  local index = key.line('breakers')
  call('ZREMRANGEBYSCORE', index, '-inf', format('%d', now))
  if bucket.tripped then call('ZADD', index, format('%d', expires), bucket.value) else call('ZREM', index, bucket.value) end
  call('PEXPIRE', index, ttl(match(state.masks, '%d+') + 0))
  bucket.dirty = true
end

function scopes.reset(bucket)
  bucket.algorithm.reset(bucket)
  scopes.remember(bucket)
  use('permit').freed({bucket})
end

-- greet notes the credential of a puller. A new one may take what the others have parked.
function scopes.note_credential()
  local PRESENT = 3 * SECOND
  local kept, mine = '', 0
  for other, until_time in string.gmatch(state.credentials or '', '(%S+)=(%d+)') do
    if other == credential then
      mine = until_time + 0
    elseif until_time + 0 > now then
      kept = format('%s%s=%s ', kept, other, until_time)
    end
  end
  if mine > now + PRESENT / 2 then return end
  put('credentials', format('%s%s=%d ', kept, credential, now + PRESENT))
  if mine <= now and state.masks then put('recheck_line', '0') end
end

return scopes
