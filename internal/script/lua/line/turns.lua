-- Tenants take turns by tickets, and the lowest ticket goes first. A tenant has one ticket at each priority,
-- for all its lanes and classes. Each time that the tenant is served, its ticket grows by a step.
--
-- Where turns are by a unit, the step is the waiter's estimated cost. What the call then uses beyond
-- its estimate is owed, and is added to the next steps; what it leaves unused is taken off them.
--
-- turns  hash of "tenant!priority" -> "its ticket, how many lanes it has, and any tickets that it owes",
--        and of "@priority" -> "the ticket being served, how many lanes there are in all"
-- luacheck: read globals key on_save parse_cost turn_unit

local TURNS = key.line('turns')
local ROUND = 10000 -- the step of a tenant of weight 1, where turns are by calls
-- The tickets for one of a unit; for money, that is a billionth. No call counts as more than MAX_TICKETS.
local PER_UNIT, MAX_TICKETS = turn_unit == MONEY and 1 or 1000, 1e11

local turns, records = {}, {}

local function read(name)
  local record = records[name]
  if not record then
    local ticket, lanes, owed = match(call('HGET', TURNS, name) or '0 0', '(%d+) (%d+) ?(.*)')
    record = {ticket = ticket + 0, lanes = lanes + 0, owed = tonumber(owed) or 0}
    records[name] = record
  end
  return record
end

local function tickets_for(amount, weight)
  return floor(min(max(amount * PER_UNIT, -MAX_TICKETS), MAX_TICKETS) / weight)
end

-- step is what serving a waiter adds to its tenant's ticket. The second result is what the tenant then still owes.
function turns.step(place)
  if turn_unit == '-' then return floor(ROUND / place.weight), 0 end
  local due = max(tickets_for(parse_cost(place.cost)[turn_unit] or 0, place.weight), 1) + read(place.lane.turn).owed
  return max(due, 1), min(due - 1, 0)
end

-- settle records that a call used an amount more than its estimate. The amount may be negative.
function turns.settle(turn, amount, weight)
  local tenant = read(turn)
  if tenant.lanes > 0 then tenant.owed, tenant.dirty = tenant.owed + tickets_for(amount, weight), true end
end

function turns.ticket(lane)
  return read(lane.turn).ticket
end

function turns.has_other_lanes(lane)
  return read(lane.turn).lanes > 1
end

local function count_lanes(record, change)
  record.lanes, record.dirty = max(record.lanes + change, 0), true
end

-- enter counts a new lane, given its first waiter. A tenant that had no lane joins the round at its end.
function turns.enter(place)
  local tenant, serving = read(place.lane.turn), read('@' .. place.lane.priority)
  if tenant.lanes == 0 then tenant.ticket = max(tenant.ticket, serving.ticket + turns.step(place)) end
  count_lanes(tenant, 1)
  count_lanes(serving, 1)
end

function turns.exit(lane)
  count_lanes(read(lane.turn), -1)
  count_lanes(read('@' .. lane.priority), -1)
end

-- spend records that a waiter was served on a ticket. in_order is false if an earlier waiter was left to another
-- puller. The ticket being served then stays as it is, so that the earlier waiter's tenant loses no turn.
function turns.spend(place, ticket, in_order)
  local tenant, serving = read(place.lane.turn), read('@' .. place.lane.priority)
  if in_order and ticket > serving.ticket then serving.ticket, serving.dirty = ticket, true end
  local step, owed = turns.step(place)
  tenant.ticket = max(tenant.ticket, max(ticket, serving.ticket) + step)
  tenant.owed, tenant.dirty = owed, true
end

on_save(function()
  for name, record in pairs(records) do
    if record.dirty and record.lanes == 0 then
      call('HDEL', TURNS, name)
    elseif record.dirty then
      call('HSET', TURNS, name, format(record.owed == 0 and '%d %d' or '%d %d %d', record.ticket, record.lanes, record.owed))
    end
  end
end)

return turns
