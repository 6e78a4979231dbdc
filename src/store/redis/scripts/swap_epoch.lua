#!lua flags=allow-oom
-- Compares and swaps the intake epoch, so that only one replica may write. With equal arguments it
-- is a write that changes nothing, which a following WAITAOF or WAIT can wait for.
-- KEYS: see common.lua
-- ARGV[1]: the expected epoch, or '' for none
-- ARGV[2]: the new epoch
-- Returns 1 if the epoch was set, and otherwise 0.
local expected_epoch, new_epoch = unpack(ARGV)
if (redis.call('HGET', meta_key, 'epoch') or '') ~= expected_epoch then
  return 0
end
redis.call('HSET', meta_key, 'epoch', new_epoch)
return 1
