-- The pause of one tenant, which the rules keep as "@paused=TENANT". It is checked
-- like a limit, so that the tenant's lanes are parked and hold up nobody.
-- luacheck: read globals get_bucket implicit_limit key now value_of

local GUESS = 300 * SECOND -- nobody knows when a pause ends
local limit = implicit_limit(BINDS_TENANT_PAUSE, 'paused', 'requests', 'tenant')

local function of(tenant)
  return get_bucket(limit, tenant)
end

local function nothing() end

return {
  stateless = true,
  exact = true,
  of = of,
  take = nothing, undo = nothing, adjust = nothing, save = nothing,

  load = function(bucket)
    bucket.paused = call('HEXISTS', key.rules, '@paused=' .. bucket.value) == 1
  end,

  earliest = function()
    return now + GUESS, true
  end,

  add_bucket = function(list, keys)
    local bucket = of(value_of(keys, 'tenant'))
    if bucket.paused then list[#list + 1], list.paused = bucket, true end
  end,
}
