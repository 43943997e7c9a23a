-- A lane is the waiters of one class, keys and priority, in order of arrival.
--
-- lane:LANE  list of "arrival waiter". An entry whose place is gone is dead, and is dropped when it reaches the front
-- oldest     sorted set of lanes by the arrival of their first waiter
-- luacheck: read globals key on_save put state

local places = use('places')
local lanes = {}
local fronts = {}  -- lane -> its first waiter's arrival, or false if it is empty, for each lane whose front may have changed
local skips = 300  -- how many dead entries one run may still drop

local function list_of(lane)
  lane.list = lane.list or key.line('lane', lane.name)
  return lane.list
end

local function entry_of(place)
  return format('%d %s', place.arrival, place.name)
end

local function arrival_of(entry)
  return match(entry, '^%d+') + 0
end

function lanes.length(lane)
  return call('LLEN', list_of(lane))
end

-- append returns the lane's length.
function lanes.append(place)
  local length = call('RPUSH', list_of(place.lane), entry_of(place))
  if length == 1 then fronts[place.lane] = place.arrival end
  return length
end

-- rank counts the entries in a waiter's lane that came before the waiter. The search doubles its
-- stride from the front, since a waiter that is put back belongs near there.
function lanes.rank(place)
  local low, high = 0, 0
  local function earlier(index)
    local entry = call('LINDEX', list_of(place.lane), index)
    return entry and arrival_of(entry) < place.arrival
  end
  while earlier(high) do low, high = high + 1, 2 * high + 1 end
  while low < high do
    local middle = floor((low + high) / 2)
    if earlier(middle) then low = middle + 1 else high = middle end
  end
  return low
end

-- before estimates how many waiters of the whole line go before one with this rank in its lane, if all lanes take turns.
function lanes.before(rank)
  local rivals = max(call('ZCARD', key.line('oldest')) - 1, 0)
  return min(rank + (rank + 1) * rivals, places.size - 1)
end

-- insert puts a waiter in its lane by its arrival, unless it is there already. It returns the waiter's rank,
-- and whether the lane is new.
function lanes.insert(place)
  local rank = lanes.rank(place)
  local later = call('LINDEX', list_of(place.lane), rank)
  if not later then return rank, lanes.append(place) == 1 end
  if later ~= entry_of(place) then call('LINSERT', list_of(place.lane), 'BEFORE', later, entry_of(place)) end
  if rank == 0 then fronts[place.lane] = place.arrival end
  return rank, false
end

-- at returns the place of a lane's entry, counted from 0. It returns nil past the end, and false for a dead entry.
function lanes.at(lane, index)
  local entry = call('LINDEX', list_of(lane), index)
  if not entry then return nil end
  local arrival, name = match(entry, '(%d+) (%S+)')
  local place = places.read(name)
  return place and not place.aside and place.lane == lane and place.arrival == arrival + 0 and place
end

function lanes.pop(lane)
  call('LPOP', list_of(lane))
end

-- erase takes out a waiter's entry, at a cost that grows with its rank.
function lanes.erase(place)
  call('LREM', list_of(place.lane), 1, entry_of(place))
end

-- first returns the place at the front of a lane. It returns nil for an empty
-- lane, and false if it has dropped enough dead entries for one run.
function lanes.first(lane)
  local place = lanes.at(lane, 0)
  while place == false and skips > 0 do
    lanes.pop(lane)
    skips = skips - 1
    place = lanes.at(lane, 0)
  end
  if place ~= false then fronts[lane] = place and place.arrival or false end
  return place
end

-- may_lack reports whether Redis may have lost a waiter's entry, with its lane's key. The state's "lost" is
-- when a lane was last found to lack an entry. Any waiter that arrived before then may be missing too.
function lanes.may_lack(place)
  local first = call('LINDEX', list_of(place.lane), 0)
  if not first or arrival_of(first) > place.arrival then put('lost', format('%d', places.stamp())) end
  return place.arrival <= (state.lost or 0) + 0
end

on_save(function()
  for lane, arrival in pairs(fronts) do
    if arrival then
      call('ZADD', key.line('oldest'), format('%d', arrival), lane.name)
    else
      call('ZREM', key.line('oldest'), lane.name)
    end
  end
end)

return lanes
