-- Defines `fire_timers`, which acts on a limited number of the job timers, lane timers and ends of pauses that are
-- due.
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/lanes
--#include lib/jobs/states

local MAX_FIRED = '400'

local function due_in(timers)
  return call('ZRANGE', timers, '-inf', int(now), 'BYSCORE', 'LIMIT', '0', MAX_FIRED)
end

-- Puts a job that was kept for a dependant at the front of the finished list, so that the next prune checks it again.
local function unpin(job)
  job.details.pinned = nil
  save(job)
  call('LPUSH', FINISHED, pack(job.details.revived or 0, job.key))
  count_kept(1, measure_bytes({job}))
end

local function fire_timers()
  local by_line, due = {}, due_in(TIMERS)
  local jobs, handled = load_some(due, $MAX_BATCH_BYTES)
  if handled > 0 then call('ZREM', TIMERS, unpack(due, 1, handled)) end
  for _, job in ipairs(jobs) do
    local details = job.details
    if not (details.lane or details.unique or details.expires or details.awaited) then
      by_line[job.line] = by_line[job.line] or {}
      table.insert(by_line[job.line], job.key)
    elseif read_state(job, 'scheduled') and job.state == 'completed' then
      if details.pinned then unpin(job) end
    elseif UNSTARTED[job.state] and not details.history and (details.expires or math.huge) <= now then
      details.cause = $EXPIRED
      transition(job, 'cancelled')
    elseif job.state == 'scheduled' then
      resolve_state(job)
    end
  end
  for line, keys in pairs(by_line) do move_jobs(line, keys, 'scheduled', 'pending') end
  due = due_in(LANE_TIMERS)
  if due[1] then call('ZREM', LANE_TIMERS, unpack(due)) end
  for _, lane in ipairs(due) do changed_lanes[#changed_lanes + 1] = lane end
  due = due_in(PAUSED_LANES)
  if due[1] then
    call('ZREM', PAUSED_LANES, unpack(due))
    unpark_lanes(due)
  end
end
