-- Defines `hand_over`, which claims a job for a worker that has offered a free slot, and sends it the job. That
-- saves the worker a wake-up and an exchange. lib/exchange/offer.lua makes and ends the offers.
--#include lib/keys
--#include lib/jobs/index

local OFFERS, OFFERS_TRIED = PREFIX .. 'offers', '8'

local function lists(names, name)
  return string.find(names, '\t' .. name .. '\t', 1, true)
end

local function unlist(name)
  call('ZREM', OFFERS, name)
  return false
end

-- Returns whether the job was handed to this session. It unlists an offer that has ended.
local function hand_to(name, line, key, stored, details)
  local session = PREFIX .. 'session:' .. name
  local synced, offer, handed = unpack(call('HMGET', session, 'synced', 'offer', 'handed'))
  if not (synced and offer) then return unlist(name) end
  local number, ends, inbox, tasks, queues, had_listeners = cmsgpack.unpack(offer)
  local busy_since = handed and call('HGET', session, string.match(handed, '%d+'))
  if now > ends or busy_since and now > busy_since + $BUSY_OFFER_LASTS then return unlist(name) end
  -- A worker learns from an exchange that it has to publish events.
  if has_listeners and not had_listeners then return unlist(name) end
  local queue, task = string.match(line, '^([^\t]*)\t(.*)')
  if not lists(tasks, task) or queues and not lists(queues, queue) then return false end
  local receivers = publish(inbox, format('%s\n%d\n%s\n%d\n%d\n', name, number, key, now, #details) .. details .. stored)
  if type(receivers) ~= 'number' or receivers == 0 then return unlist(name) end
  call('HSET', session, key, int(now), 'handed', (handed or '') .. key .. ' ')
  call('ZINCRBY', OFFERS, '-1', name)
  return true
end

-- Returns whether a worker has been given the job, which the caller must then put in the index `processing`. `details`
-- are packed, or empty. It never passes over a job that is waiting in the same queue.
local function hand_over(line, key, stored, details)
  local queue = queue_of(line)
  local names = call('ZRANGE', OFFERS, '+inf', '1', 'BYSCORE', 'REV', 'LIMIT', '0', OFFERS_TRIED)
  if not names[1] or call('EXISTS', PREFIX .. 'ready:' .. queue) == 1 then return false end
  if call('SISMEMBER', PREFIX .. 'paused', queue) == 1 then return false end
  for _, name in ipairs(names) do
    if hand_to(name, line, key, stored, details) then return true end
  end
  return false
end
