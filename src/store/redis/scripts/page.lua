#!lua flags=no-writes
-- Atomically reads one page of pending messages, and counts those due within each time horizon.
-- KEYS: see common.lua
-- ARGV[1]: the cursor's score in microseconds
-- ARGV[2]: the cursor's message id; the page starts after that message
-- ARGV[3]: the maximum number of messages
-- ARGV[4...]: the horizons, in milliseconds from now
-- Returns the current time, the count for each horizon, the total count, the lease count, and a
-- list of { id, score in microseconds, lease or nil, record size, record prefix }.
local cursor_micros, cursor_id, max_count = unpack(ARGV)
-- Covers the format, the flags, the dictionary id and the longest routing key.
local RECORD_PREFIX_LENGTH = 266

local function count_before(micros)
  return redis.call('ZCOUNT', due_key, '-inf', '(' .. to_score(micros))
end

local due_counts = {}
for i = 4, #ARGV do
  append(due_counts, count_before(now_micros + ARGV[i] * 1000))
end

-- If the cursor's message no longer has that score, the page starts at the first message that
-- does, so that none is skipped.
local start_rank = count_before(cursor_micros)
local cursor_member, current_micros = find_member(cursor_id)
if current_micros == tonumber(cursor_micros) then
  start_rank = redis.call('ZRANK', due_key, cursor_member) + 1
end

local end_rank = start_rank + max_count - 1
local members_and_scores = redis.call('ZRANGE', due_key, start_rank, end_rank, 'WITHSCORES')
local page = {}
for i = 1, #members_and_scores, 2 do
  local score_micros = to_micros(members_and_scores[i + 1])
  local id, record = read_member(members_and_scores[i], score_micros)
  local lease = redis.call('HGET', leases_key, id)
  append(page, { id, score_micros, lease, #record, record:sub(1, RECORD_PREFIX_LENGTH) })
end
local total_count = redis.call('ZCARD', due_key)
local lease_count = redis.call('HLEN', leases_key)
return { now_micros, due_counts, total_count, lease_count, page }
