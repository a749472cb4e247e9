-- Makes a write safe to send again after a lost reply, and defines `remember_reply`.
-- ARGV[1] must be the sender's name and ARGV[2] its call number. If that call was applied already, the script ends here
-- with the earlier reply. Otherwise the script must end with `return remember_reply(reply)`.
--#include lib/keys

local SENT = PREFIX .. 'sent:' .. ARGV[1]
do
  local sent = call('GET', SENT)
  if sent then
    local number, reply = cmsgpack.unpack(sent)
    if number >= tonumber(ARGV[2]) then return reply end
  end
end

local function remember_reply(reply)
  call('SET', SENT, pack(tonumber(ARGV[2]), reply), 'EX', '300')
  return reply
end
