-- A tenant may have an account of its own at the API. Its cooldowns, reported counts, learned rate and holds are then its alone.
-- Either the policy says that all tenants have one, or callers say which credential each tenant uses; see ops/account.lua.
--
-- account:TENANT  exists while the tenant is known to have a credential that no other tenant uses
-- holder:MARK     the only tenant that has used the credential with this mark, or "*" once a second has
-- The state's "accounts" is the time until which any tenant may be known so.
-- luacheck: read globals key now own_accounts state value_of

local accounts = {known = {}}

function accounts.key_of(tenant) return key.records('account:' .. tenant) end

-- of returns a call's tenant if that has an account of its own, and else nil.
function accounts.of(keys)
  local tenant = value_of(keys, 'tenant')
  if own_accounts then return tenant end
  if accounts.known[tenant] == nil then
    accounts.known[tenant] = state.accounts + 0 > now and call('EXISTS', accounts.key_of(tenant)) == 1
  end
  return accounts.known[tenant] and tenant or nil
end

return accounts
