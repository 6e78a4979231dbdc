-- The prelude of every script. Times are epoch microseconds, and scores are epoch milliseconds with
-- three decimals.
-- KEYS[1]: sorted set of members, scored by due time or by the end of their lease or retry delay
-- KEYS[2]: hash from message id to record
-- KEYS[3]: hash from message id to lease, which is `<token> <due score> <attempt count>`
-- KEYS[4]: hash of the store's metadata
-- KEYS[5]: hash from dictionary id to compression dictionary
local due_key, messages_key, leases_key, meta_key, dictionaries_key = unpack(KEYS)

-- The states of a message id. `MessageState` in script.rs decodes them.
local NOT_FOUND, PENDING, RELEASING = 0, 1, 2
-- The token of a lease that no scheduler holds, because the message is waiting for a retry.
local RETRY_TOKEN = '-'
-- A member of due_key is either an id in messages_key, or an inline member: a generated id of this
-- length followed by the record. The id of an inline message is `<due time>-<generated id>`.
local GENERATED_ID_LENGTH = 24

local server_time = redis.call('TIME')
local now_micros = server_time[1] * 1000000 + server_time[2]

local function to_score(micros)
  return string.format('%.3f', micros / 1000)
end

local function to_micros(score)
  return math.floor(score * 1000 + 0.5)
end

-- Appends one or two values to `list`.
local function append(list, first, second)
  list[#list + 1] = first
  list[#list + 1] = second
end

-- Runs `command` once with all of `arguments`, which is much cheaper than one call per message.
-- Returns an empty table if there are no arguments.
local function call_batch(command, key, arguments)
  return #arguments > 0 and redis.call(command, key, unpack(arguments)) or {}
end

-- Returns the id and the record of `member`, whose score is `score_micros`.
local function read_member(member, score_micros)
  local record = redis.call('HGET', messages_key, member)
  if record then
    return member, record
  end
  local id = string.format('%d-%s', score_micros, member:sub(1, GENERATED_ID_LENGTH))
  return id, member:sub(GENERATED_ID_LENGTH + 1)
end

-- Whether `member` precedes `generated_id` in byte order. Lua's `<` depends on the locale.
local function sorts_before(member, generated_id)
  for i = 1, GENERATED_ID_LENGTH do
    if member:byte(i) ~= generated_id:byte(i) then
      return (member:byte(i) or -1) < generated_id:byte(i)
    end
  end
  return false
end

-- Returns the member of the message `id` and its score in microseconds, or false if there is none.
local function find_member(id)
  local score = redis.call('ZSCORE', due_key, id)
  if score then
    return id, to_micros(score)
  end
  local due_micros, generated_id = id:match('^(%d+)%-(%x+)$')
  if not generated_id or #generated_id ~= GENERATED_ID_LENGTH or #due_micros > 16 then
    return false
  end
  -- Members with equal scores are in byte order, so a binary search finds an inline member.
  score = to_score(due_micros)
  local low = redis.call('ZCOUNT', due_key, '-inf', '(' .. score)
  local high = redis.call('ZCOUNT', due_key, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local member = redis.call('ZRANGE', due_key, middle, middle)[1]
    if member:sub(1, GENERATED_ID_LENGTH) == generated_id then
      return member, tonumber(due_micros)
    elseif sorts_before(member, generated_id) then
      low = middle + 1
    else
      high = middle
    end
  end
  return false
end

-- If `member` is inline, removes it and stores its record in messages_key under `id`. The caller
-- must then add `id` to due_key, or delete the record.
local function move_to_hash(id, member)
  if member ~= id then
    redis.call('ZREM', due_key, member)
    redis.call('HSET', messages_key, id, member:sub(GENERATED_ID_LENGTH + 1))
  end
end

-- If `record` is compressed (format 2), appends its dictionary's id and content to `dictionaries`,
-- unless they are already in it.
local function append_dictionary(dictionaries, record)
  local dictionary_id = record:byte(1) == 2 and record:sub(3, 10)
  if dictionary_id and not dictionaries[dictionary_id] then
    dictionaries[dictionary_id] = true
    append(dictionaries, dictionary_id, redis.call('HGET', dictionaries_key, dictionary_id) or '')
  end
end

-- Returns the due score and the attempt count in `lease`, as strings.
local function parse_lease(lease)
  return lease:match(' (%S+) (%d+)$')
end

local function is_awaiting_retry(lease)
  return lease:sub(1, 1) == RETRY_TOKEN
end

