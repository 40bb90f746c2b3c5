-- What a scope's hash holds besides leases: states, cancelled marks, timers. And its deletion.
--
-- uses prelude: MARK, OWNS_COUNTERS, OWNS_DOCUMENT, OWNS_LOG, OWNS_TIMER, QUEUE, STATE, call, changed, int, is_deleted
-- uses prelude: known_deleted, now, queries, set_timer, split, stamp, writes
-- uses leases: count_tries, requeue, revoke

function writes.cancel(write)
  local scope = string.match(write[1], '^[^/]*')
  if not is_deleted(scope) then
    call('HSET', SCOPE .. scope, MARK .. write[1], '')
  end
  call('SPUBLISH', EVERYONE, cmsgpack.pack({ '', { { 'cancel', write[1] } } }))
end

function writes.later(write)
  local scope, delay, guard, scheduled = unpack(write)
  if not is_deleted(scope) then
    local id = stamp()
    call('HSET', SCOPE .. scope, OWNS_TIMER .. id, cmsgpack.pack({ guard, scheduled }))
    set_timer('l' .. id .. scope, delay)
  end
end

function writes.open_scope(write)
  call('ZREM', DELETED, write[1])
  known_deleted[write[1]] = false
end

function writes.set_state(write)
  local actor = write[1]
  local _, scope = split(actor)
  writes.open_scope({ scope })
  call('HSET', SCOPE .. scope, STATE .. actor, write[2])
  if revoke(actor, call('HGET', SCOPE .. scope, QUEUE .. actor)) then
    count_tries(SCOPE .. scope, actor)
    requeue(actor)
  end
end

function writes.delete_scope(write)
  local scope = write[1]
  local fields = call('HGETALL', SCOPE .. scope)
  for i = 1, #fields, 2 do
    local kind, name = string.sub(fields[i], 1, 1), string.sub(fields[i], 2)
    if kind == QUEUE then
      revoke(name, fields[i + 1]) -- an entry that is only ready is dropped by the claim that reads it
      call('ZREM', TIMERS, 'w' .. name)
      call('HDEL', RESTING .. split(name), name)
      call('UNLINK', MAILBOX .. name, JOURNAL .. name)
    elseif kind == OWNS_LOG then
      call('ZREM', TIMERS, 's' .. scope .. '/' .. name)
      call('UNLINK', LOG .. scope .. '/' .. name)
      changed['l' .. scope .. '/' .. name] = true
    elseif kind == OWNS_COUNTERS then
      call('UNLINK', COUNTERS .. scope .. '/' .. name)
    elseif kind == OWNS_DOCUMENT then
      writes.remove({ string.match(name, '^([^/]*)/(.*)$') })
    elseif kind == OWNS_TIMER then
      call('ZREM', TIMERS, 'l' .. name .. scope)
    end
  end
  call('ZADD', DELETED, int(now + TOMBSTONE_MS), scope)
  known_deleted[scope] = true
  call('UNLINK', SCOPE .. scope)
end

function queries.state(actor)
  return call('HGET', SCOPE .. select(2, split(actor)), STATE .. actor)
end

function queries.states(cursor)
  local page, states = call('SCAN', cursor, 'MATCH', SCOPE .. '*', 'COUNT', 500), {}
  for _, key in ipairs(page[2]) do
    local fields = call('HGETALL', key)
    for i = 1, #fields, 2 do
      if string.sub(fields[i], 1, 1) == STATE then
        states[#states + 1] = { string.sub(fields[i], 2), fields[i + 1] }
      end
    end
  end
  return { page[1], states }
end
