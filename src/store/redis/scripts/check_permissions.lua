#!lua flags=no-writes
-- Checks that the user may run every command that a scheduler needs. permission_guard.lua runs
-- first and checks the commands that change messages.
-- KEYS: see common.lua
-- Returns a NOPERM error that names the denied commands, or nil.
-- luacheck: read globals check_acl
return check_acl({
  { 'SCRIPT', 'LOAD', '' },
  { 'ZCARD', due_key },
  { 'ZCOUNT', due_key, '0', '0' },
  { 'ZRANGE', due_key, '0', '0' },
  { 'ZSCORE', due_key, '' },
  { 'HGET', messages_key, '' },
  { 'HGET', leases_key, '' },
  { 'HMGET', leases_key, '' },
  { 'HGET', dictionaries_key, '' },
  { 'HGET', meta_key, '' },
  { 'HMGET', meta_key, '' },
  { 'HSET', meta_key, '', '' },
})
