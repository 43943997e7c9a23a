-- A scope is the calls that share some traits. Each trait has a letter:
--   p  the pool's member    c  the credential    m  the model    r  the route    t  the tenant    w  the worker
-- A scope's mask is the letters of the traits that its calls share, as in "mr". The empty mask is the whole API.
-- In a pool, every scope is one member's, and so its mask begins with "p".
--
-- A scope that keeps failing gets a breaker, which is a bucket whose value is like "mr&MODEL&ROUTE".
-- For a tenant with an account of its own, "c" is OWN_CREDENTIAL whatever its token, and always comes with "t".
-- A credential is known by a short mark. In a pool it is "MEMBER:MARK", and a process's credentials are joined by "/".
--
-- breakers  sorted set of the tripped breakers' values, scored by when each may be forgotten
-- The state's "masks" is "until mask,mask,": the masks of the breakers that are stored.
-- The state's "credentials" is "credentials=until " for each process that has lately pulled.
-- luacheck: read globals credential forget get_bucket implicit_limit key now pool put state ttl value_of worker
-- luacheck: globals keep_until

local scopes = {}

-- A breaker belongs to one of two limits. The first is keyed, so a tripped breaker parks only its scope's lanes.
-- The second counts as the worker's own, so a tripped breaker stops that puller and leaves the lanes to the others.
local parks_lanes = implicit_limit('@scope', 'breaker', 'requests', '@scope')
local stops_puller = implicit_limit('@scope', 'breaker', 'requests', 'worker')

local function stored_masks()
  local until_time, list = match(state.masks or '0 ', '(%d+) (.*)')
  return until_time + 0 > now and list or ''
end

-- credential_for picks one member's credential from those of a process.
local function credential_for(all, member)
  if not pool then return all end
  local first = string.find('/' .. all, '/' .. member .. ':', 1, true)
  return first and match(all, '^[^/]*', first) or member .. ':-'
end

local present = credential -- the credentials whose breakers this run's calls are under

-- see_as_pullers lets a process with no credential, as worker status is, see the breakers that stop the pullers' calls.
-- Pullers with different credentials are left alone, since one of them may make a call that another cannot.
function scopes.see_as_pullers()
  local has_none = credential == '-' or pool and string.gsub(credential .. '/', '[^/]*:%-/', '') == ''
  local live = {}
  for all, until_time in string.gmatch(has_none and state.credentials or '', '(%S+)=(%d+)') do
    if until_time + 0 > now then live[#live + 1] = all end
  end
  if #live == 1 then present = live[1] end
end

local function is_tenants(used) return used == OWN_CREDENTIAL or used == OWN_HOST_CREDENTIAL end

-- is_in_use reports whether this process may still call with a credential.
function scopes.is_in_use(used)
  return is_tenants(used) or used == credential_for(credential, match(used, '^(.*):') or '')
end

-- traits returns a call's traits by their letters. used is the call's credential, or nil for this process's present one.
-- traits.own_account is set for a tenant that has one, and traits.own_host if the call went to the tenant's own host.
function scopes.traits(keys, used)
  local model = value_of(keys, 'model')
  if model == '' then model = value_of(keys, '@quota') .. value_of(keys, '@model') end
  local member = pool and (used and match(used, '^(.*):') or value_of(keys, '@member')) or ''
  local traits = {p = member, c = used, m = model, r = value_of(keys, '@route'), t = value_of(keys, 'tenant'), w = worker}
  if use('feedback').account_of(keys) then
    traits.c, traits.own_account, traits.own_host = OWN_CREDENTIAL, true, used == OWN_HOST_CREDENTIAL
  elseif not used or is_tenants(used) then
    traits.c = credential_for(present, member)
  end
  return traits
end

-- is_tenants_alone reports whether a kind of bad reply to a call says nothing of other tenants' calls.
function scopes.is_tenants_alone(kind, traits)
  return traits.own_host or traits.own_account and kind ~= DOWN
end

local function breaker_value(mask, traits)
  local value = mask
  for letter in string.gmatch(mask, '.') do value = value .. '&' .. traits[letter] end
  return value
end

-- another_credential_works reports whether some puller has another credential, whose breaker for a scope is not tripped.
local function another_credential_works(mask, traits)
  for all, until_time in string.gmatch(state.credentials or '', '(%S+)=(%d+)') do
    local other = credential_for(all, traits.p)
    if other ~= traits.c and until_time + 0 > now then
      local value = breaker_value(mask, {p = traits.p, c = other, m = traits.m, r = traits.r, t = traits.t})
      local raw = call('GET', key.limits('@scope:breaker:' .. value))
      if not raw or match(raw, '^open') then return true end -- "open" is how a breaker that is not tripped is stored
    end
  end
end

-- breaker returns the breaker of the scope with a mask that a call is in.
function scopes.breaker(mask, traits)
  local value = breaker_value(mask, traits)
  local loaded = parks_lanes.buckets[value] or stops_puller.buckets[value]
  if loaded then return loaded end
  local covers_all_calls = mask == 'w' or match(mask, '^p?c?$')
  local is_of_workers_key = not traits.own_account and match(mask, '^p?c')
  local others_can_serve = not covers_all_calls and is_of_workers_key and another_credential_works(mask, traits)
  return get_bucket((covers_all_calls or others_can_serve) and stops_puller or parks_lanes, value)
end

-- by_value returns the breaker for a member of the sorted set "breakers".
function scopes.by_value(value)
  return stops_puller.buckets[value] or get_bucket(parks_lanes, value)
end

-- over lists the breakers of the scopes that a call is in. It leaves out breakers that have never tripped.
function scopes.over(traits)
  local list = {}
  for mask in string.gmatch(stored_masks(), '(%a*),') do
    local breaker = scopes.breaker(mask, traits)
    if breaker.tripped_at > 0 then list[#list + 1] = breaker end
  end
  return list
end

-- remember stores a breaker that has changed, and makes sure that later runs find it for as long as it is stored.
function scopes.remember(breaker)
  local _, expires = breaker.algorithm.save(breaker)
  local masks, mask = stored_masks(), match(breaker.value, '^%a*') .. ','
  if not string.find(',' .. masks, ',' .. mask, 1, true) then masks = masks .. mask end
  local masks_expire = max(expires, match(state.masks or '0', '%d+') + 0)
  put('masks', format('%d %s', masks_expire, masks))
  keep_until = max(keep_until, expires)

  local index = key.line('breakers')
  call('ZREMRANGEBYSCORE', index, '-inf', format('%d', now))
  if breaker.tripped then call('ZADD', index, format('%d', expires), breaker.value) else call('ZREM', index, breaker.value) end
  call('PEXPIRE', index, ttl(masks_expire))
  breaker.dirty = true
end

-- reset lets a scope's calls go again. The line's pace has been that of the trials.
function scopes.reset(breaker)
  if breaker.tripped then forget('pace') end
  breaker.algorithm.reset(breaker)
  scopes.remember(breaker)
  use('permit').freed({breaker})
end

-- note_credential records that a puller with this process's credentials is at work.
-- If they are new, the lanes that were parked for other credentials are looked at again.
function scopes.note_credential()
  local others, own_until = '', 0
  for other, until_time in string.gmatch(state.credentials or '', '(%S+)=(%d+)') do
    if other == credential then
      own_until = until_time + 0
    elseif until_time + 0 > now then
      others = format('%s%s=%s ', others, other, until_time)
    end
  end
  if own_until > now + PULLER_GONE / 2 then return end
  put('credentials', format('%s%s=%d ', others, credential, now + PULLER_GONE))
  if own_until <= now and state.masks then put('recheck_line', '0') end
end

return scopes
