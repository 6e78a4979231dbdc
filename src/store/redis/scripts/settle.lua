#!lua flags=allow-oom
-- Deletes claimed messages, schedules their retries or renews their leases. A message whose lease
-- the caller no longer holds is skipped.
-- KEYS: see common.lua
-- ARGV[1]: the lease token
-- ARGV[2...]: four values for each message:
--   1. the action: `delete`, `retry` or `renew`
--   2. the message id
--   3. the retry delay or the lease duration, in microseconds
--   4. for `retry` the new record, or '' to keep the stored one
local lease_prefix = ARGV[1] .. ' '
local ids = {}
local deleted_ids = {}
for i = 3, #ARGV, 4 do
  append(ids, ARGV[i])
end
for i, lease in ipairs(call_batch('HMGET', leases_key, ids)) do
  if lease and lease:sub(1, #lease_prefix) == lease_prefix then
    local action_index = 4 * i - 2
    local action, id = ARGV[action_index], ids[i]
    local delay_micros, record = ARGV[action_index + 2], ARGV[action_index + 3]
    if action == 'delete' then
      append(deleted_ids, id)
    else
      redis.call('ZADD', due_key, to_score(now_micros + delay_micros), id)
    end
    if action == 'retry' then
      local due_score, attempt_count = parse_lease(lease)
      local retry_lease = string.format('%s %s %d', RETRY_TOKEN, due_score, attempt_count + 1)
      redis.call('HSET', leases_key, id, retry_lease)
      if record ~= '' then
        redis.call('HSET', messages_key, id, record)
      end
    end
  end
end
call_batch('ZREM', due_key, deleted_ids)
call_batch('HDEL', messages_key, deleted_ids)
call_batch('HDEL', leases_key, deleted_ids)
if redis.call('EXISTS', due_key) == 0 then
  redis.call('DEL', dictionaries_key)
end
