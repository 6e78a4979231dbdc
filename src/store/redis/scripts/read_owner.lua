#!lua flags=no-writes
-- Reads the owner of the keys.
-- KEYS: see common.lua
-- Returns the current time in epoch milliseconds, and the fields below. A missing field is nil.
local fields = redis.call(
  'HMGET', meta_key,
  'created', 'owner', 'broker', 'vhost', 'exchange', 'generation', 'heartbeat'
)
return { math.floor(now_micros / 1000), fields }
