-- Lists a page of the buckets that have failed a request and still have no room for it, and forgets the others.
-- parts/unsettled.lua notes them.
-- luacheck: read globals get_bucket key limits now

local PAGE = 100

local function bucket_of_field(field)
  local name, value = match(field, '^(%S+) (.*)')
  for _, limit in ipairs(limits) do
    if limit.name == name and limit.strict then return get_bucket(limit, value) end
  end
end

return function(request)
  local page, found = call('HSCAN', key.records('spent'), request.cursor, 'COUNT', PAGE), {}
  for i = 1, #page[2], 2 do
    local bucket = bucket_of_field(page[2][i])
    local wait = bucket and bucket.algorithm.earliest(bucket, page[2][i + 1] + 0, 0) - now or 0
    if wait > SECOND then
      local per, value = use('causes').subject(bucket)
      found[#found + 1] = {limit = bucket.limit.name, per = per, value = value, wait = min(wait, NEVER)}
    else
      call('HDEL', key.records('spent'), page[2][i])
    end
  end
  return {causes = found, cursor = page[1]}
end
