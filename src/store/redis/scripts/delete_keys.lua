#!lua flags=allow-oom
-- Deletes the keys with their messages, unless they have another owner.
-- KEYS: see common.lua
-- ARGV[1]: the caller's UID
-- ARGV[2]: 1 to also delete keys that have no owner
local caller_uid = ARGV[1]
local include_unowned = ARGV[2] == '1'
local owner = redis.call('HGET', meta_key, 'owner')
if owner == caller_uid or (not owner and include_unowned) then
  redis.call('UNLINK', unpack(KEYS))
end
