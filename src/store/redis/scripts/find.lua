#!lua flags=no-writes
-- Reads one message.
-- KEYS: see common.lua
-- ARGV[1]: the message id
-- Returns nil if there is no such message. Otherwise returns its score in microseconds, its lease
-- or nil, its record, and a flat list with the id and content of its dictionary.
local member, score_micros = find_member(ARGV[1])
if not member then
  return false
end
local id, record = read_member(member, score_micros)
local dictionaries = {}
append_dictionary(dictionaries, record)
return { score_micros, redis.call('HGET', leases_key, id), record, dictionaries }
