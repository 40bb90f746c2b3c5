-- What the holder of a lease can do. A lease is { actor, token, mail id, marks }.
--
-- uses prelude: QUEUE, STATE, TRIES, call, operations, queries, refusal, set_timer, split
-- uses leases: count_tries, holder_of, owned, requeue, retire
-- uses writes: apply, invalid

function operations.progress(lease, journal, list)
  local type, _, _, mark = owned(lease)
  local refused = not type and refusal('lost', lease[1]) or invalid(list)
  if refused then
    return refused
  end
  for name, value in pairs(journal) do
    call('HSET', JOURNAL .. lease[1], name, value)
  end
  apply(list)
  return not mark
end

function operations.commit(lease, state, list)
  local actor = lease[1]
  local type, key, tried_before, mark = owned(lease)
  local refused = not type and refusal('lost', actor) or mark and refusal('cancelled') or invalid(list)
  if refused then
    return refused
  end
  retire(type, select(2, holder_of(lease[2])))
  if state then
    call('HSET', key, STATE .. actor, state)
  end
  if tried_before then
    call('HDEL', key, TRIES .. actor)
    call('HDEL', RESTING .. type, actor)
  end
  if call('XLEN', MAILBOX .. actor) > 1 then
    call('XDEL', MAILBOX .. actor, lease[3])
    call('DEL', JOURNAL .. actor)
    requeue(actor) -- at the tail, so that a busy actor cannot keep a slot
  else
    call('HDEL', key, QUEUE .. actor)
    call('DEL', MAILBOX .. actor, JOURNAL .. actor)
  end
  apply(list)
  return true
end

function operations.release(lease, terms)
  local actor = lease[1]
  local delay, reason, failed, blocked, forget = unpack(terms)
  local type, key = owned(lease)
  if not type then
    return refusal('lost', actor)
  end
  retire(type, select(2, holder_of(lease[2])))
  count_tries(key, actor, failed)
  for _, name in ipairs(forget) do
    call('HDEL', JOURNAL .. actor, name)
  end
  if delay == 0 then
    call('HDEL', RESTING .. type, actor)
    requeue(actor)
  else
    call('HSET', key, QUEUE .. actor, '-')
    call('HSET', RESTING .. type, actor, (blocked and 'b' or 'r') .. reason)
    set_timer('w' .. actor, delay)
  end
  return true
end

function queries.journal(actor)
  return call('HGETALL', JOURNAL .. actor)
end

function queries.blocked(actor)
  return string.match(call('HGET', RESTING .. split(actor), actor) or '', '^b(.*)') or ''
end
