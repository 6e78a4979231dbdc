#!lua flags=allow-oom
-- Leases the messages that are due or nearly due. No other replica claims them until the lease
-- expires.
-- KEYS: see common.lua
-- ARGV[1]: the lease token
-- ARGV[2]: the lease duration in microseconds
-- ARGV[3]: the look-ahead in microseconds
-- ARGV[4]: the maximum number of messages
-- ARGV[5]: the maximum total size of the records in bytes, which the first record may exceed
-- Returns the current time, the lowest remaining score in microseconds or nil, a list of
-- { id, due time, attempt count, record }, and a flat list of dictionary ids and contents.
local token, lease_micros, look_ahead_micros, max_count, max_bytes = unpack(ARGV)
local max_score = to_score(now_micros + look_ahead_micros)
local members_and_scores =
  redis.call('ZRANGE', due_key, '-inf', max_score, 'BYSCORE', 'LIMIT', 0, max_count, 'WITHSCORES')

local claims = {}
local ids = {}
local inline_members = {}
local inline_records = {}
local dictionaries = {}
local remaining_bytes = tonumber(max_bytes)
for i = 1, #members_and_scores, 2 do
  local member = members_and_scores[i]
  local score_micros = to_micros(members_and_scores[i + 1])
  local id, record = read_member(member, score_micros)
  remaining_bytes = remaining_bytes - #record
  if remaining_bytes < 0 and i > 1 then
    break
  end
  if id ~= member then
    append(inline_members, member)
    append(inline_records, id, record)
  end
  append_dictionary(dictionaries, record)
  append(ids, id)
  append(claims, { id, score_micros, 0, record })
end

-- Indices into a claim.
local DUE_TIME, ATTEMPT_COUNT = 2, 3
local new_leases = {}
local new_scores = {}
local lease_end_score = to_score(now_micros + lease_micros)
for i, previous_lease in ipairs(call_batch('HMGET', leases_key, ids)) do
  local claim = claims[i]
  -- The score of a leased message is the end of its lease, so its due time is kept in the lease.
  if previous_lease then
    local due_score, attempt_count = parse_lease(previous_lease)
    claim[DUE_TIME] = to_micros(due_score)
    claim[ATTEMPT_COUNT] = tonumber(attempt_count)
  end
  local lease = string.format('%s %.3f %d', token, claim[DUE_TIME] / 1000, claim[ATTEMPT_COUNT])
  append(new_leases, ids[i], lease)
  append(new_scores, lease_end_score, ids[i])
end
call_batch('HSET', messages_key, inline_records)
call_batch('HSET', leases_key, new_leases)
call_batch('ZADD', due_key, new_scores)
call_batch('ZREM', due_key, inline_members)
local next_score = redis.call('ZRANGE', due_key, 0, 0, 'WITHSCORES')[2]
return { now_micros, next_score and to_micros(next_score) or false, claims, dictionaries }
