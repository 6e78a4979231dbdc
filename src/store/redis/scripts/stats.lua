#!lua flags=allow-oom
-- Atomically reads the store's statistics, and optionally records the creation time of a new store.
-- KEYS: see common.lua
-- ARGV[1]: 1 to record the creation time if there is none
-- Returns the creation time in epoch milliseconds or 0, the intake epoch or '', the message count,
-- and the microseconds since the lowest score, which are negative if it is in the future.
local should_record_creation_time = ARGV[1] == '1'
local created_ms, epoch = unpack(redis.call('HMGET', meta_key, 'created', 'epoch'))
if not created_ms and should_record_creation_time then
  created_ms = string.format('%d', now_micros / 1000)
  redis.call('HSET', meta_key, 'created', created_ms)
end
local lowest_score = redis.call('ZRANGE', due_key, 0, 0, 'WITHSCORES')[2]
local overdue_micros = lowest_score and now_micros - to_micros(lowest_score) or 0
return { created_ms or '0', epoch or '', redis.call('ZCARD', due_key), overdue_micros }
