#!lua flags=allow-oom
-- Records a new owner, unless the keys have changed since the caller read them.
-- KEYS: see common.lua
-- ARGV[1]: the expected owner's UID, or '' for no owner
-- ARGV[2]: the expected heartbeat, or '' for any
-- ARGV[3..7]: the new owner's UID, broker, vhost, exchange and generation
-- Returns 1 if the owner was recorded, and otherwise 0.
local expected_owner, expected_heartbeat, uid, broker, vhost, exchange, generation = unpack(ARGV)
local owner, heartbeat, created_ms =
  unpack(redis.call('HMGET', meta_key, 'owner', 'heartbeat', 'created'))
local has_heartbeat_changed = expected_heartbeat ~= '' and heartbeat ~= expected_heartbeat
if (owner or '') ~= expected_owner or has_heartbeat_changed then
  return 0
end
local now_ms = string.format('%d', now_micros / 1000)
redis.call(
  'HSET', meta_key,
  'owner', uid,
  'broker', broker,
  'vhost', vhost,
  'exchange', exchange,
  'generation', generation,
  'heartbeat', now_ms,
  'created', created_ms or now_ms
)
return 1
