-- How long each model's answers have lately been, for the estimate of an answer whose end was not seen.
--
-- means  hash of model -> "answers tokens": a number of answers, up to RECENT, and their output tokens in all
-- luacheck: read globals key now ttl

local MEANS = key.records('means')
local RECENT = 32
local KEPT_FOR = 30 * 86400 * SECOND
local means, read_already = {}, {}

local function read(model)
  if not read_already[model] then
    local answers, tokens = match(call('HGET', MEANS, model) or '0 0', '(%d+) (%d+)')
    read_already[model] = {answers = answers + 0, tokens = tokens + 0}
  end
  return read_already[model]
end

-- get returns the mean for a call's model, in tokens.
function means.get(keys)
  local recent = read(use('permit').model_of(keys))
  return recent.answers > 0 and floor(recent.tokens / recent.answers + 0.5) or USUAL_ANSWER
end

-- add counts one answer. Past RECENT answers, it takes the place of a mean one.
function means.add(keys, tokens)
  local model = use('permit').model_of(keys)
  local recent = read(model)
  if recent.answers == RECENT then
    recent.tokens = recent.tokens - floor(recent.tokens / RECENT + 0.5) + tokens
  else
    recent.answers, recent.tokens = recent.answers + 1, recent.tokens + tokens
  end
  call('HSET', MEANS, model, format('%d %d', recent.answers, recent.tokens))
  call('PEXPIRE', MEANS, ttl(now + KEPT_FOR))
end

return means
