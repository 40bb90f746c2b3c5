-- Firing the timers that are due: the end of a message's wait, the sweep of a log, or scheduled writes.
--
-- uses prelude: OWNS_TIMER, QUEUE, call, int, next_timer, now, set_timer, split
-- uses leases: requeue
-- uses logs: sweep
-- uses documents: holds
-- uses writes: apply, invalid
-- offers: fire_timers

local TRY_AGAIN_MS = 60000 -- for a timer that cannot be applied whole

local function fire(timer)
  local kind, name = string.sub(timer, 1, 1), string.sub(timer, 2)
  if kind == 'w' then
    if call('HGET', SCOPE .. select(2, split(name)), QUEUE .. name) == '-' then
      requeue(name)
    end
  elseif kind == 's' then
    sweep(name)
  elseif kind ~= 'l' then -- of a later release
    set_timer(timer, TRY_AGAIN_MS)
  else
    local key, field = SCOPE .. string.sub(name, 17), OWNS_TIMER .. string.sub(name, 1, 16)
    local guard, list = unpack(cmsgpack.unpack(call('HGET', key, field)))
    if invalid(list) then
      return set_timer(timer, TRY_AGAIN_MS)
    end
    call('HDEL', key, field)
    if holds(guard) then
      apply(list)
    end
  end
end

local function fire_timers()
  for _, timer in ipairs(call('ZRANGEBYSCORE', TIMERS, '-inf', int(now), 'LIMIT', 0, 200)) do
    call('ZREM', TIMERS, timer)
    local fired, problem = pcall(fire, timer)
    if not fired then
      redis.log(redis.LOG_WARNING, 'Retinue could not fire a timer: ' .. tostring(type(problem) == 'table' and problem.err or problem))
    end
  end
  local first = call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2]
  next_timer.delay = first and math.max(first - now, 0) or false
end
