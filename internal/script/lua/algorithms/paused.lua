-- The pause of one tenant, which the rules keep as "@paused=TENANT". It is checked
-- like a limit, so that the tenant's lanes are parked and hold up nobody.
-- luacheck: read globals bucket implied key now value_of

local GUESS = 300 * SECOND -- nobody knows when a pause ends
local limit = implied('@tenant-paused', 'paused', 'requests', 'tenant')

local function of(tenant)
  return bucket(limit, tenant)
end

local function nothing() end

return {
  stateless = true,
  exact = true,
  of = of,
  take = nothing, undo = nothing, adjust = nothing, save = nothing,

  load = function(b)
    b.paused = call('HEXISTS', key.rules, '@paused=' .. b.value) == 1
  end,

  earliest = function()
    return now + GUESS, true
  end,

  add_bucket = function(list, keys)
    local b = of(value_of(keys, 'tenant'))
    if b.paused then list[#list + 1], list.paused = b, true end
  end,
}
