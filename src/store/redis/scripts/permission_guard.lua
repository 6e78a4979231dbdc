-- Runs after common.lua in each script that stores, leases or changes a message. Redis does not
-- roll a script back, so this returns an error before the first write unless the user may run all
-- of the script's writes, and also those that delete the message later.

-- Returns a NOPERM error that names each of `calls` that the ACL denies, or nil if it denies none.
local function check_acl(calls)
  local denied = {}
  for _, call in ipairs(calls) do
    if not redis.acl_check_cmd(unpack(call)) then
      denied[#denied + 1] = call[1] .. ' ' .. call[2]
    end
  end
  if #denied > 0 then
    return redis.error_reply('NOPERM the user may not run ' .. table.concat(denied, ', '))
  end
end

local permission_error = check_acl({
  { 'ZADD', due_key, '0', '' },
  { 'ZREM', due_key, '' },
  { 'EXISTS', due_key },
  { 'HSET', messages_key, '', '' },
  { 'HDEL', messages_key, '' },
  { 'HSET', leases_key, '', '' },
  { 'HDEL', leases_key, '' },
  { 'HSETNX', dictionaries_key, '', '' },
  { 'DEL', dictionaries_key },
})
if permission_error then
  return permission_error
end
