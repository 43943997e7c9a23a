-- Where one waiter stands in line, and when it goes.
-- luacheck: read globals buckets_for decide now parse_cost probe state

local places = use('places')

-- time_of returns when a waiter goes, the bucket that binds, and whether that time is only a guess.
local function time_of(list, cost, ahead)
  local costs_ahead = {}
  for _, bucket in ipairs(list) do costs_ahead[bucket.id] = ahead(bucket, bucket.limit.unit) end
  local at, binding = decide(list, cost, costs_ahead)
  local gap, before = use('pace').gap(), ahead(nil, '#calls')
  local paced = now + min(floor(before * (gap or 0)), NEVER)
  local unit = binding and binding.limit.unit
  -- Those ahead may use much less of a unit than their estimates, and the line's pace shows how much.
  if gap and unit and unit ~= 'requests' and unit ~= SLOTS and not binding.keyed then at = decide(list, cost) end
  return max(at, paced), binding, unit == SLOTS and use('pace').slots_are_unknown()
end

return function(request)
  local place = places.read(request.name)
  if not place then return {} end
  if state.masks then use('scopes').see_as_pullers() end
  local cost = parse_cost(place.cost)
  local list = buckets_for(place.lane.keys, cost, true)
  local ahead = use('ahead')(place, list, cost, place.aside and 0 or use('lanes').rank(place))
  local at, binding, is_guess = time_of(list, cost, ahead)
  local reply = probe(DENIED, at, binding, not binding and BINDS_LINE or nil)
  if binding then reply.per, reply.value = use('causes').subject(binding) end
  reply.waited, reply.deferrals, reply.ahead = max(now - place.arrival, 0), place.deferrals, ahead(nil, '#calls')
  if place.aside then
    local back = (call('ZSCORE', places.DUE, place.name) or now) + 0
    reply.aside, reply.ahead, reply.wait = true, 0, max(decide(list, cost), back) - now
  end
  reply.guess, reply.counting, reply.history = is_guess, not use('sums').are_whole(), place.history
  reply.unserved = now - use('classes').get(place.lane.class).asked_at > UNSERVED_AFTER
  local cause = use('causes').of(list, cost)
  reply.held_up_by = cause and {cause}
  return reply
end
