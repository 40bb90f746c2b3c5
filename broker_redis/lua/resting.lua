-- Actors whose first message waits for another try: it backs off after a failure, or is blocked by missing code.
--
-- uses prelude: QUEUE, call, int, now, queries, reads, set_timer, spend, split
-- uses owning: is_leftover
-- offers: end_rest, list_resting, rest, try_blocked, try_soon_if_blocked

local BLOCKED_PER_DELAY = 25 -- with more blocked actors of one type, each waits longer, so that their tries cost no more
local TRY_SOON_MS = 1000
local PAGE = 250

local function list_resting(type, actor, blocked)
  call('ZADD', (blocked and BLOCKED or RETRYING) .. type, 0, actor)
  call('ZREM', (blocked and RETRYING or BLOCKED) .. type, actor)
end

-- `key` is that of the actor's scope. It stays listed until its next try has ended.
local function rest(type, key, actor, delay, reason, blocked)
  call('HSET', key, QUEUE .. actor, '-')
  call('HSET', RESTING .. type, actor, (blocked and 'b' or 'r') .. reason)
  list_resting(type, actor, blocked)
  local crowding = blocked and call('ZCARD', BLOCKED .. type) / BLOCKED_PER_DELAY or 0
  if crowding > 1 then -- on a whole second, so that many tries share their batches
    delay = math.ceil((now + delay * crowding) / 1000) * 1000 - now
  end
  set_timer('w' .. actor, delay)
end

local function end_rest(type, actor)
  if call('HDEL', RESTING .. type, actor) == 1 then
    call('ZREM', BLOCKED .. type, actor)
    call('ZREM', RETRYING .. type, actor)
  end
end

-- New mail may be about a cancel, which must not wait for as long as the blocked message does.
local function try_soon_if_blocked(type, actor)
  if call('ZSCORE', BLOCKED .. type, actor) then
    call('ZADD', TIMERS, 'XX', 'LT', int(now + TRY_SOON_MS), 'w' .. actor)
  end
end

-- `after` is an actor, or 'type/' for the first page.
local function blocked_after(after)
  local actors = call('ZRANGEBYLEX', BLOCKED .. split(after), '(' .. after, '+', 'LIMIT', 0, PAGE)
  spend(1 + #actors)
  return actors
end

-- Ends the waits of one page of blocked actors, and sets a timer for the next.
local function try_blocked(after)
  local actors = blocked_after(after)
  for _, actor in ipairs(actors) do
    call('ZADD', TIMERS, 'XX', 'LT', int(now), 'w' .. actor)
  end
  if #actors == PAGE then
    set_timer('b' .. actors[PAGE], 0)
  end
end

-- A host of these types has come or gone, so the code that gets their messages may be another.
function queries.hosts_changed(types)
  for _, type in ipairs(types) do
    if call('ZCARD', BLOCKED .. type) > 0 then
      set_timer('b' .. type .. '/', 0)
    end
  end
  return true
end

function reads.blocked(actor)
  local type, scope = split(actor)
  local reason = not is_leftover(scope, QUEUE, actor) and call('HGET', RESTING .. type, actor) or ''
  spend(1, #reason)
  return string.match(reason, '^b(.*)') or ''
end

function reads.blocked_actors(after)
  return blocked_after(after)
end
