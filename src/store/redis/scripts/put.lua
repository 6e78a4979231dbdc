#!lua
-- Applies a batch of commands in order, if the caller holds the intake epoch. The script has no
-- allow-oom flag, so a Redis that is out of memory rejects the whole call.
-- KEYS: see common.lua
-- ARGV[1]: the caller's intake epoch
-- ARGV[2]: an upper bound on the time at which the call was sent
-- ARGV[3]: the id of the compression dictionary
-- ARGV[4]: the content of that dictionary, or '' if no record uses it
-- ARGV[5...]: four values for each command:
--   1. the action: `cancel`, `upsert` (client id), `insert` (generated id) or `inline`
--   2. the message id, or for `inline` the whole member
--   3. `@` followed by the due time, or the delay in microseconds from when the call was sent
--   4. the record, or '' for `cancel` and `inline`
-- Returns nil if the epoch has changed. Otherwise returns the current time, and a flat list with
-- each command's previous state and due time.
local epoch, sent_micros, dictionary_id, dictionary = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
-- A longer apparent latency may mean that Redis's clock was set forward, so it is not subtracted.
local MAX_LATENCY_MICROS = 20000

if redis.call('HGET', meta_key, 'epoch') ~= epoch then
  return false
end
if dictionary ~= '' then
  redis.call('HSETNX', dictionaries_key, dictionary_id, dictionary)
end

local delay_start_micros = now_micros
local latency_micros = now_micros - sent_micros
if latency_micros > 0 and latency_micros < MAX_LATENCY_MICROS then
  delay_start_micros = now_micros - latency_micros
end

local results = {}
local new_scores = {}
local new_records = {}
for i = 5, #ARGV, 4 do
  local action, id, delay_or_due_time, record = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  local delay_micros = tonumber(delay_or_due_time)
  local due_micros
  if delay_micros then
    due_micros = delay_start_micros + delay_micros
  else
    due_micros = math.max(tonumber(delay_or_due_time:sub(2)), now_micros)
  end

  -- A client can refer to an inline message by the id that it is listed under.
  if (action == 'cancel' or action == 'upsert') and id:find('^%d+%-%x+$') then
    local member = find_member(id)
    if member then
      move_to_hash(id, member)
    end
  end

  local previous_state = NOT_FOUND
  if action == 'cancel' then
    local deleted_count = redis.call('HDEL', messages_key, id)
    previous_state = deleted_count == 1 and PENDING or NOT_FOUND
    redis.call('ZREM', due_key, id)
  elseif action == 'upsert' then
    local added_count = redis.call('HSET', messages_key, id, record)
    previous_state = added_count == 0 and PENDING or NOT_FOUND
    redis.call('ZADD', due_key, to_score(due_micros), id)
  else
    append(new_scores, to_score(due_micros), id)
    if action == 'insert' then
      append(new_records, id, record)
    end
  end

  -- Revoking the lease keeps the replica that is releasing the previous message from deleting the
  -- new one.
  local lease = previous_state == PENDING and redis.call('HGET', leases_key, id)
  if lease then
    redis.call('HDEL', leases_key, id)
    previous_state = is_awaiting_retry(lease) and PENDING or RELEASING
  end
  append(results, previous_state, due_micros)
end
call_batch('HSET', messages_key, new_records)
call_batch('ZADD', due_key, new_scores)
return { now_micros, results }
