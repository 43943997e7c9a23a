-- The lanes of a class that wait only for their turn. A flow is one tenant's
-- lanes in one class at one priority. It has one entry, so a tenant gets the same
-- turns however many lanes it has, and its lanes go round.
--
-- ready:CLASS  sorted set of "ticket.stamp lane" by negated priority. The stamp, which may be
--              absent, is when the ticket was drawn, and orders those that are equal. An entry
--              that ends in " +" is no flow's: it has come back from parking on its own ticket
-- flows        hash of flow -> its entry
-- more:FLOW    sorted set of the flow's other lanes, by when they joined it
-- luacheck: read globals key limits now cooldown_per

local places, turns, lanes = use('places'), use('turns'), use('lanes')
local FLOWS = key.line('flows')
local ready = {}

local function flow_of(lane)
  return lane.class .. '&' .. lane.turn
end

local function entry_of(member)
  local ticket, stamp, name, own = match(member, '(%d+)(%S*) (%S+)( ?)')
  return {member = member, ticket = tonumber(ticket), stamp = stamp, lane = places.lane(name), own_ticket = own ~= ''}
end

local function add(lane, member)
  use('classes').get(lane.class)
  call('ZADD', key.line('ready', lane.class), 0 - lane.priority, member)
end

-- lead_flow gives a lane its flow's entry. It keeps the stamp of a former one whose ticket is unspent.
local function lead_flow(lane, former)
  local ticket = turns.ticket(lane)
  local stamp = former and former.ticket == ticket and former.stamp or format('.%016d', places.stamp())
  local member = format('%016d%s %s', ticket, stamp, lane.name)
  call('HSET', FLOWS, flow_of(lane), member)
  add(lane, member)
end

-- Lanes go round if they differ in a key of the policy's. If they differ only in
-- what replies are charged to, such as the route, they go by arrival.
local by_arrival = cooldown_per == '-' or cooldown_per == '@policy' or cooldown_per == 'tenant'
for _, limit in ipairs(limits) do
  by_arrival = by_arrival and (limit.per == '-' or limit.per == 'worker' or limit.per == 'tenant')
end

local function queue_in_flow(lane, first, waited)
  local rank = by_arrival and first and first.arrival or waited and 0 or places.stamp()
  call('ZADD', key.line('more', flow_of(lane)), format('%d', rank), lane.name)
end

-- file adds a lane to its flow: last, or next if it has waited already. Where lanes go
-- by arrival, one whose first waiter is older than the leader's takes the lead.
function ready.add_lane(lane, waited)
  local member = call('HGET', FLOWS, flow_of(lane))
  if not member then return lead_flow(lane) end
  local first, leader = by_arrival and lanes.first(lane), entry_of(member)
  local leaders_first = first and first.arrival < now and lanes.first(leader.lane)
  if not leaders_first or leaders_first.arrival <= first.arrival then return queue_in_flow(lane, first, waited) end
  call('ZREM', key.line('ready', lane.class), member)
  queue_in_flow(leader.lane, leaders_first)
  lead_flow(lane, leader)
end

local function own_member(lane, spot)
  return format('%016d%s %s +', spot.ticket, spot.stamp, lane.name)
end

-- file_with readies a lane on the ticket and stamp that it had when it was parked.
function ready.add_on_ticket(lane, spot)
  add(lane, own_member(lane, spot))
end

-- other_lane returns one of the lanes that follow an entry's in its flow, counted from 0.
function ready.other_lane(entry, index)
  local name = not entry.own_ticket and call('ZRANGE', key.line('more', flow_of(entry.lane)), index, index)[1]
  return name and places.lane(name)
end

-- remove takes an entry's lane out, and has the next of its flow take its place.
function ready.remove(entry)
  local lane = entry.lane
  call('ZREM', key.line('ready', lane.class), entry.member)
  if entry.own_ticket then return call('HDEL', key.line('where'), lane.name) end
  local following = ready.other_lane(entry, 0)
  if not following then return call('HDEL', FLOWS, flow_of(lane)) end
  call('ZREM', key.line('more', flow_of(lane)), following.name)
  lead_flow(following, entry)
end

-- unfile takes a lane out of its flow, wherever in it that is.
function ready.remove_lane(lane)
  local member = call('HGET', FLOWS, flow_of(lane))
  local entry = member and entry_of(member)
  if entry and entry.lane == lane then return ready.remove(entry) end
  call('ZREM', key.line('more', flow_of(lane)), lane.name)
end

function ready.remove_on_ticket(lane, spot)
  ready.remove(entry_of(own_member(lane, spot)))
end

-- mend puts back what is missing of a lane's flow, as after an eviction.
function ready.repair(lane)
  local member = call('HGET', FLOWS, flow_of(lane))
  if not member then return lead_flow(lane) end
  add(lane, member)
  if entry_of(member).lane ~= lane then
    call('ZADD', key.line('more', flow_of(lane)), 'NX', format('%d', places.stamp()), lane.name)
  end
end

-- peek lists a class's first entries, with their tenants' present tickets, and changes nothing.
function ready.peek(class, n)
  local entries = call('ZRANGE', key.line('ready', class), 0, n - 1)
  for i, member in ipairs(entries) do
    local entry = entry_of(member)
    if not entry.own_ticket then entry.ticket = max(entry.ticket, turns.ticket(entry.lane)) end
    entries[i] = entry
  end
  return entries
end

-- front returns a class's first entry with the place at the front of its lane:
-- nil if it has none, and false if that takes more than one run to find.
function ready.front(class)
  for _ = 1, 100 do
    local members = call('ZRANGE', key.line('ready', class), 0, 1)
    if not members[1] then return nil end
    local entry = entry_of(members[1])
    entry.place, entry.alone = lanes.first(entry.lane), not members[2]
    local ticket = entry.own_ticket and entry.ticket or turns.ticket(entry.lane)
    if entry.place == false then
      return false
    elseif not entry.place then
      ready.remove(entry)
      turns.exit(entry.lane)
    elseif entry.ticket >= ticket or entry.alone then
      entry.ticket = max(entry.ticket, ticket)
      return entry
    else
      -- The tenant has been served since, in another class or from parking.
      call('ZREM', key.line('ready', class), entry.member)
      lead_flow(entry.lane)
    end
  end
  return false
end

-- advance follows the serving of an entry's first waiter. A lane with no rival
-- stays where it is, and its entry is returned.
function ready.advance(entry)
  local lane = entry.lane
  entry.place = lanes.first(lane)
  if entry.place and entry.alone and (entry.only or not entry.own_ticket and not ready.other_lane(entry, 0)) then
    entry.only, entry.ticket = true, turns.ticket(lane)
    return entry
  end
  local in_flow = entry.place and by_arrival and not entry.own_ticket and ready.other_lane(entry, 0)
  if in_flow then queue_in_flow(lane, entry.place) end
  ready.remove(entry)
  if entry.place == nil then turns.exit(lane) elseif not in_flow then ready.add_lane(lane) end
end

return ready
