-- Tenants take turns by tickets. Each has one next ticket at each priority, for
-- all its lanes and classes, which moves on by a step whenever it is served.
--
-- turns  hash of "tenant!priority" -> "its next ticket, how many lanes it has",
--        and of "@priority" -> "the ticket being served, how many lanes there are"
-- luacheck: read globals key on_save

local TURNS = key.line('turns')
local ROUND = 10000 -- the tickets in one turn of a tenant of weight 1

local turns, records = {}, {}

local function record(name)
  local r = records[name]
  if not r then
    local ticket, lanes = match(call('HGET', TURNS, name) or '0 0', '(%d+) (%d+)')
    r = {ticket = ticket + 0, lanes = lanes + 0}
    records[name] = r
  end
  return r
end

-- step is what serving a waiter adds to its tenant's ticket.
function turns.step(p)
  return floor(ROUND / p.weight)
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
function turns.enter(p)
  local own, serving = record(p.lane.turn), record('@' .. p.lane.priority)
  if own.lanes == 0 then own.ticket = max(own.ticket, serving.ticket + turns.step(p)) end
  count(own, 1)
  count(serving, 1)
end

function turns.exit(lane)
  count(record(lane.turn), -1)
  count(record('@' .. lane.priority), -1)
end

-- spend notes that a waiter was served on a ticket. While an earlier waiter is
-- left to another puller, the round stays where it is, so that none loses a turn.
function turns.spend(p, ticket, in_order)
  local own, serving = record(p.lane.turn), record('@' .. p.lane.priority)
  if in_order and ticket > serving.ticket then serving.ticket, serving.dirty = ticket, true end
  own.ticket, own.dirty = max(own.ticket, max(ticket, serving.ticket) + turns.step(p)), true
end

on_save(function()
  for name, r in pairs(records) do
    if r.dirty and r.lanes == 0 then
      call('HDEL', TURNS, name)
    elseif r.dirty then
      call('HSET', TURNS, name, format('%d %d', r.ticket, r.lanes))
    end
  end
end)

return turns
