-- Notes the credential with which a tenant calls the API, and so whether the tenant has an account of its own.
-- A credential is taken for its first tenant's own until a second tenant uses it. See feedback/accounts.lua.
-- luacheck: read globals key now put ttl value_of
-- luacheck: globals keep_until last

local accounts, feedback, scopes = use('accounts'), use('feedback'), use('scopes')
local KEPT_FOR = 3600 * SECOND
local SEVERAL = '*'
local PAGE = 100

local function own(tenant, request)
  call('SET', accounts.key_of(tenant), '1', 'PX', ttl(now + KEPT_FOR))
  put('accounts', format('%d', now + KEPT_FOR))
  accounts.known[tenant], keep_until = true, max(keep_until, now + KEPT_FOR)
  if not request.ends_hold then return end
  for _, breaker in ipairs(scopes.over(scopes.traits(request.keys))) do
    if breaker.kind == BLOCKED then scopes.reset(breaker) end
  end
end

-- share has a tenant draw on the common account. With carry_over, the tenant's cooldowns were that account's all along.
local function share(tenant, carry_over)
  accounts.known[tenant] = false
  if call('DEL', accounts.key_of(tenant)) == 0 then return end
  put('account_shared_at', format('%d', now))
  for _, value in ipairs(call('ZRANGE', key.limits('cooling'), -PAGE, -1)) do
    local whose, quota = feedback.tenant_of(value)
    local gate = whose == tenant and feedback.gate_of(value)
    if gate and gate.cooldown_end > now then
      if carry_over then
        local common = feedback.gate_of(quota ~= '' and quota or nil)
        common.algorithm.refuse(common, now, gate.cooldown_end - now, QUOTA_SPENT, gate.reason)
        feedback.note_cooldown(common)
      end
      gate.algorithm.reopen(gate)
      gate.dirty = true
      use('permit').freed({gate})
    end
  end
end

return function(request)
  local tenant, holder_key = value_of(request.keys, 'tenant'), key.records('holder:' .. request.mark)
  local holder = request.mark == '' and SEVERAL or call('GET', holder_key)
  local is_own = tenant ~= '' and (not holder or holder == tenant)
  if request.mark ~= '' then call('SET', holder_key, is_own and tenant or SEVERAL, 'PX', ttl(now + KEPT_FOR)) end
  request.ends_hold = request.ends_hold and not holder
  if is_own then own(tenant, request) else share(tenant, false) end
  if not is_own and holder and holder ~= SEVERAL then share(holder, true) end
  last.clear()
  return {own = is_own, cooling = feedback.gate(request.keys).cooldown_end > now}
end
