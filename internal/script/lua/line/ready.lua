-- A lane is ready when it waits only for its turn, and is not parked.
--
-- A flow is one tenant's ready lanes in one class at one priority. Only the flow's leader has an entry in
-- the class's order, so a tenant gets the same turns however many lanes it has. The lanes take the lead in turn.
-- A lane that was promoted from parking may instead have an entry on its own ticket, outside any flow.
--
-- ready:CLASS  sorted set of "ticket.stamp lane", scored by negated priority. The stamp is when the ticket was
--              drawn, and orders equal tickets; it may be absent. An entry on its own ticket ends in " +"
-- flows        hash of flow -> its leader's member of ready:CLASS
-- more:FLOW    sorted set of the flow's other lanes, the next leader first
--
-- In Lua an entry has member, ticket, stamp, lane and own_ticket. ready.front adds place, the first waiter of its lane.
-- luacheck: read globals key limits now cooldown_per

local places, turns, lanes = use('places'), use('turns'), use('lanes')
local FLOWS = key.line('flows')
local MAX_STALE = 100 -- how many stale entries one search for a class's front may mend
local ready = {}

local function flow_of(lane)
  return lane.class .. '&' .. lane.turn
end

local function parse_entry(member)
  local ticket, stamp, name, own = match(member, '(%d+)(%S*) (%S+)( ?)')
  return {member = member, ticket = tonumber(ticket), stamp = stamp, lane = places.lane(name), own_ticket = own ~= ''}
end

local function add_entry(lane, member)
  use('classes').get(lane.class)
  call('ZADD', key.line('ready', lane.class), 0 - lane.priority, member)
end

-- lead_flow makes a lane its flow's leader. If the former leader's ticket is unspent, the lane inherits its stamp too.
local function lead_flow(lane, former)
  local ticket = turns.ticket(lane)
  local stamp = former and former.ticket == ticket and former.stamp or format('.%016d', places.stamp())
  local member = format('%016d%s %s', ticket, stamp, lane.name)
  call('HSET', FLOWS, flow_of(lane), member)
  add_entry(lane, member)
end

-- A flow's lanes lead in turn if the policy has a key besides the tenant. Otherwise they differ only in
-- what their bad replies are blamed on, such as the route, and their waiters go by arrival.
local by_arrival = cooldown_per == '-' or cooldown_per == '@policy' or cooldown_per == 'tenant'
for _, limit in ipairs(limits) do
  by_arrival = by_arrival and (limit.per == '-' or limit.per == 'worker' or limit.per == 'tenant')
end

-- follow_leader puts a lane among its flow's other lanes. first is the lane's first waiter.
local function follow_leader(lane, first, was_parked)
  local rank = by_arrival and first and first.arrival or was_parked and 0 or places.stamp()
  call('ZADD', key.line('more', flow_of(lane)), format('%d', rank), lane.name)
end

-- add_lane adds a lane to its flow: last, or next if it was parked. Where waiters go by
-- arrival, a lane whose first waiter came before the leader's takes the lead.
function ready.add_lane(lane, was_parked)
  local member = call('HGET', FLOWS, flow_of(lane))
  if not member then return lead_flow(lane) end
  local first, leader = by_arrival and lanes.first(lane), parse_entry(member)
  local leaders_first = first and first.arrival < now and lanes.first(leader.lane)
  if not leaders_first or leaders_first.arrival <= first.arrival then return follow_leader(lane, first, was_parked) end
  call('ZREM', key.line('ready', lane.class), member)
  follow_leader(leader.lane, leaders_first)
  lead_flow(lane, leader)
end

local function own_member(lane, spot)
  return format('%016d%s %s +', spot.ticket, spot.stamp, lane.name)
end

-- add_on_ticket makes a lane ready on a ticket and stamp of its own.
function ready.add_on_ticket(lane, spot)
  add_entry(lane, own_member(lane, spot))
end

-- other_lane returns one of the lanes that follow an entry's lane in its flow, counted from 0, or false.
function ready.other_lane(entry, index)
  local name = not entry.own_ticket and call('ZRANGE', key.line('more', flow_of(entry.lane)), index, index)[1]
  return name and places.lane(name)
end

-- remove takes an entry out. The next lane of its flow becomes the leader.
function ready.remove(entry)
  local lane = entry.lane
  call('ZREM', key.line('ready', lane.class), entry.member)
  if entry.own_ticket then return call('HDEL', key.line('where'), lane.name) end
  local following = ready.other_lane(entry, 0)
  if not following then return call('HDEL', FLOWS, flow_of(lane)) end
  call('ZREM', key.line('more', flow_of(lane)), following.name)
  lead_flow(following, entry)
end

-- remove_lane takes a lane out of its flow, whether it leads or follows.
function ready.remove_lane(lane)
  local member = call('HGET', FLOWS, flow_of(lane))
  local leader = member and parse_entry(member)
  if leader and leader.lane == lane then return ready.remove(leader) end
  call('ZREM', key.line('more', flow_of(lane)), lane.name)
end

function ready.remove_on_ticket(lane, spot)
  ready.remove(parse_entry(own_member(lane, spot)))
end

-- repair puts back what Redis has lost of a lane's flow, as by an eviction.
function ready.repair(lane)
  local member = call('HGET', FLOWS, flow_of(lane))
  if not member then return lead_flow(lane) end
  add_entry(lane, member)
  if parse_entry(member).lane ~= lane then
    call('ZADD', key.line('more', flow_of(lane)), 'NX', format('%d', places.stamp()), lane.name)
  end
end

-- peek lists some of a class's entries from an index on, each flow's with its tenant's present ticket. It changes nothing.
function ready.peek(class, first, count)
  local entries = call('ZRANGE', key.line('ready', class), first, first + count - 1)
  for i, member in ipairs(entries) do
    local entry = parse_entry(member)
    if not entry.own_ticket then entry.ticket = max(entry.ticket, turns.ticket(entry.lane)) end
    entries[i] = entry
  end
  return entries
end

-- front returns a class's first entry, and sets entry.alone if the class has no other. On the way it drops empty lanes,
-- and renews stale tickets. It returns nil if the class has no entry, and false if this run has done enough of that.
function ready.front(class)
  for _ = 1, MAX_STALE do
    local members = call('ZRANGE', key.line('ready', class), 0, 1)
    if not members[1] then return nil end
    local entry = parse_entry(members[1])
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
      -- The tenant has been served since the entry was made, in another class or from parking.
      call('ZREM', key.line('ready', class), entry.member)
      lead_flow(entry.lane)
    end
  end
  return false
end

-- advance is called when an entry's first waiter has been served. If the entry's lane is the class's only
-- lane, the entry stays in place and is returned. Otherwise the lane goes to the back of its flow.
function ready.advance(entry)
  local lane = entry.lane
  entry.place = lanes.first(lane)
  entry.only_lane = entry.place and entry.alone and (entry.only_lane or not entry.own_ticket and not ready.other_lane(entry, 0))
  if entry.only_lane then
    entry.ticket = turns.ticket(lane)
    return entry
  end
  -- By arrival, the lane may lead again at once. So it joins the others before the next leader is chosen.
  local rejoined = entry.place and by_arrival and not entry.own_ticket and ready.other_lane(entry, 0)
  if rejoined then follow_leader(lane, entry.place) end
  ready.remove(entry)
  if entry.place == nil then
    turns.exit(lane)
  elseif not rejoined then
    ready.add_lane(lane)
  end
end

return ready
