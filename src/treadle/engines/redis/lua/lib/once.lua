-- Makes a write safe to send again after a lost reply. ARGV[1] is the sender and ARGV[2] its call number.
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
