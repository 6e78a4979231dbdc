#!lua flags=allow-oom
-- Cancels or reschedules one message, unless its release has begun.
-- KEYS: see common.lua
-- ARGV[1]: the action: `cancel`, `set_delay` or `set_due_time`
-- ARGV[2]: the message id
-- ARGV[3]: for `set_delay` the delay, and for `set_due_time` the due time, in microseconds
-- Returns the message's previous state, and its new due time or 0.
local action, id, delay_or_due_micros = ARGV[1], ARGV[2], tonumber(ARGV[3])
local member, score_micros = find_member(id)
local lease = redis.call('HGET', leases_key, id)
if not member then
  return { NOT_FOUND, 0 }
end
-- The score of a leased message is the end of its lease.
if lease and not is_awaiting_retry(lease) and score_micros > now_micros then
  return { RELEASING, 0 }
end
redis.call('HDEL', leases_key, id)
move_to_hash(id, member)
if action == 'cancel' then
  redis.call('ZREM', due_key, id)
  redis.call('HDEL', messages_key, id)
  return { PENDING, 0 }
end
local due_micros
if action == 'set_delay' then
  due_micros = now_micros + delay_or_due_micros
else
  due_micros = math.max(delay_or_due_micros, now_micros)
end
redis.call('ZADD', due_key, to_score(due_micros), id)
return { PENDING, due_micros }
