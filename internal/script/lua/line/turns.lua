-- Tenants take turns by tickets. Each has one next ticket at each priority, for
-- all its lanes and classes, which moves on by a step whenever it is served.
-- Where turns are by a unit, the step is the waiter's cost, and what a call turns
-- out to have used beyond its estimate, or less, is owed in the steps that follow.
--
-- turns  hash of "tenant!priority" -> "its next ticket, how many lanes it has, any tickets owed",
--        and of "@priority" -> "the ticket being served, how many lanes there are"
-- luacheck: read globals key on_save parse_cost turn_unit

local TURNS = key.line('turns')
local ROUND = 10000 -- the tickets in one turn of a tenant of weight 1
-- The tickets for one of a unit, or for a millionth of the currency. No call counts as more than MAX_TICKETS.
local PER_UNIT, MAX_TICKETS = turn_unit == MONEY and 1 or 1000, 1e11

local turns, records = {}, {}

local function record(name)
  local r = records[name]
  if not r then
    local ticket, lanes, owed = match(call('HGET', TURNS, name) or '0 0', '(%d+) (%d+) ?(.*)')
    r = {ticket = ticket + 0, lanes = lanes + 0, owed = tonumber(owed) or 0}
    records[name] = r
  end
  return r
end

local function tickets_for(n, weight)
  return floor(min(max(n * PER_UNIT, -MAX_TICKETS), MAX_TICKETS) / weight)
end

-- step is what serving a waiter adds to its tenant's ticket. The second result is what is then left owed.
function turns.step(place)
  if turn_unit == '-' then return floor(ROUND / place.weight), 0 end
  local due = max(tickets_for(parse_cost(place.cost)[turn_unit] or 0, place.weight), 1) + record(place.lane.turn).owed
  return max(due, 1), min(due - 1, 0)
end

-- settle notes that a call used n more than its turn paid for.
function turns.settle(turn, n, weight)
  local own = record(turn)
  if own.lanes > 0 then own.owed, own.dirty = own.owed + tickets_for(n, weight), true end
end

function turns.ticket(lane)
  return record(lane.turn).ticket
end

function turns.has_other_lanes(lane)
  return record(lane.turn).lanes > 1
end

local function count(r, n)
  r.lanes, r.dirty = max(r.lanes + n, 0), true
end

-- enter notes a new lane, whose first waiter is p. A new tenant joins the round at its end.
function turns.enter(place)
  local own, serving = record(place.lane.turn), record('@' .. place.lane.priority)
  if own.lanes == 0 then own.ticket = max(own.ticket, serving.ticket + turns.step(place)) end
  count(own, 1)
  count(serving, 1)
end

function turns.exit(lane)
  count(record(lane.turn), -1)
  count(record('@' .. lane.priority), -1)
end

-- spend notes that a waiter was served on a ticket. While an earlier waiter is
-- left to another puller, the round stays where it is, so that none loses a turn.
function turns.spend(place, ticket, in_order)
  local own, serving = record(place.lane.turn), record('@' .. place.lane.priority)
  if in_order and ticket > serving.ticket then serving.ticket, serving.dirty = ticket, true end
  local step, owed = turns.step(place)
  own.ticket, own.owed, own.dirty = max(own.ticket, max(ticket, serving.ticket) + step), owed, true
end

on_save(function()
  for name, r in pairs(records) do
    if r.dirty and r.lanes == 0 then
      call('HDEL', TURNS, name)
    elseif r.dirty then
      call('HSET', TURNS, name, format(r.owed == 0 and '%d %d' or '%d %d %d', r.ticket, r.lanes, r.owed))
    end
  end
end)

return turns
