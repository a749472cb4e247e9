-- Defines `hints`, which collects what an exchange will tell the worker about when to ask again. Its fields are `more`,
-- `throttled`, `cut`, `stopped_after` and `awaited`, as in `Reply`, and `time`, which is when a throttled job may start.

local hints = {}

-- Records that some job is ready, but may not start before `time`.
local function try_again_at(time)
  hints.throttled, hints.time = true, math.min(time, hints.time or time)
end
