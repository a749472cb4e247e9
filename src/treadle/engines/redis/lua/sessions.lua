-- What a session holds.

local function held_by(session)
  local keys = {}
  for _, field in ipairs(call('HKEYS', session)) do
    if tonumber(field) then keys[#keys + 1] = field end
  end
  return keys
end

-- Puts running jobs back in their places, with `note` added to their histories.
local function give_back(session, keys, note)
  if #keys == 0 then return end
  call('HDEL', session, unpack(keys))
  for _, job in ipairs(load(keys)) do
    if note ~= '' then job.details.history = (job.details.history or '') .. note end
    job.state = 'processing'
    transition(job, 'pending')
  end
end
