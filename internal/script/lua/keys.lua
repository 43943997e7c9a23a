-- The names of a policy's keys. All share the hash tag of KEYS[1], the state hash.

local prefix = string.sub(KEYS[1], 1, -6)
local key = {state = KEYS[1], rules = prefix .. 'rules', cooling = prefix .. 'cooling'}

function key.bucket(id) return prefix .. id end
function key.log(id) return prefix .. 'log:' .. id end
function key.once(nonce) return prefix .. 'once:' .. nonce end
