#!lua flags=allow-oom
-- Checks that a scheduler may use the keys, and optionally records that it is running.
-- KEYS: see common.lua
-- ARGV[1]: the scheduler's vhost
-- ARGV[2]: the scheduler's exchange
-- ARGV[3]: the scheduler's owner generation
-- ARGV[4]: 1 to write the heartbeat
-- Returns 0 if the keys belong to another DelayQueue, and otherwise 1.
local caller_vhost, caller_exchange, caller_generation = unpack(ARGV)
local should_write = ARGV[4] == '1'
local owner, vhost, exchange, generation =
  unpack(redis.call('HMGET', meta_key, 'owner', 'vhost', 'exchange', 'generation'))
-- Keys without an owner are not written to, so that a heartbeat cannot recreate deleted keys.
if not owner then
  return 1
end
local is_same_location = vhost == caller_vhost and exchange == caller_exchange
if not is_same_location or tonumber(generation) > tonumber(caller_generation) then
  return 0
end
if should_write then
  redis.call('HSET', meta_key, 'heartbeat', string.format('%d', now_micros / 1000))
end
return 1
