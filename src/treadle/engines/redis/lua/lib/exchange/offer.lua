-- Defines `make_offer` and `end_offer`. An offer lets an enqueue or a signal hand its job to a worker's free slot, as
-- lib/jobs/hand_over.lua does.
--#include lib/keys
--#include lib/jobs/records
--#include lib/exchange/slow_path

-- Offers the slots that a claim of `claimed` jobs has left free.
local function make_offer(request, claimed, inbox)
  local demand, tasks = request.demand, {}
  local slots = math.min(math.min(demand.jobs, demand.slots) - claimed, $MAX_OFFERED)
  if claimed > $MAX_CLAIM_BEFORE_OFFER or slots < 1 then return end
  for _, task in ipairs(demand.tasks) do
    if not (demand.gates and demand.gates[task]) then tasks[#tasks + 1] = task end
  end
  local lasts = claimed > 0 and math.min(request.offer_for, $BUSY_OFFER_LASTS) or request.offer_for
  local queues = demand.queues and '\t' .. table.concat(demand.queues, '\t') .. '\t' or false
  local terms = pack(request.number, now + lasts, inbox, '\t' .. table.concat(tasks, '\t') .. '\t', queues, has_listeners or false)
  call('HSET', session_key(request.session), 'offer', terms)
  call('ZADD', PREFIX .. 'offers', int(slots), request.session)
end

-- Ends the offer of the exchange with this `number`, and puts back the jobs in `handed` that the worker has not accepted.
local function end_offer(request, number, handed)
  call('HDEL', session_key(request.session), 'offer', 'handed')
  call('ZREM', PREFIX .. 'offers', request.session)
  local accepted, declined = request.accepted_under == tonumber(number) and request.accepted or {}, {}
  if not handed or #handed == KEY_WIDTH * #accepted then return end
  local is_accepted = {}
  for _, key in ipairs(accepted) do is_accepted[int(key)] = true end
  for key in string.gmatch(handed, '%d+') do
    if not is_accepted[key] then declined[#declined + 1] = key end
  end
  load_slow_path().decline(request.session, declined)
end
