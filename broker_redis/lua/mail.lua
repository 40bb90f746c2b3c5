-- Delivery: mailboxes, topics and replies.
--
-- uses prelude: LARGEST_ANSWER, QUEUE, call, is_deleted, process, queries, signal, signals, split, writes
-- uses owning: erase_leftover, erasers, own
-- uses resting: end_rest, try_soon_if_blocked
-- uses ready: enqueue, queue_of, withdraw
-- offers: subscribers

local function deliver(actor, envelope, marks, is_nudge)
  local type, scope = split(actor)
  if is_deleted(scope) then
    return
  end
  erase_leftover(scope, QUEUE, actor)
  if is_nudge and call('XLEN', MAILBOX .. actor) > 1 then
    return -- the second message's turn has yet to begin, and does as well
  elseif #marks == 0 then
    call('XADD', MAILBOX .. actor, '*', 'e', envelope)
  else
    call('XADD', MAILBOX .. actor, '*', 'e', envelope, 'm', cmsgpack.pack(marks))
  end
  if call('HSETNX', SCOPE .. scope, QUEUE .. actor, '') == 1 then
    own(scope, QUEUE .. actor)
    enqueue(actor)
  else
    try_soon_if_blocked(type, actor)
  end
end

erasers[QUEUE] = function(_, actor) -- a ready entry that remains is dropped by the claim that reads it
  withdraw((queue_of(actor)), actor)
  call('ZREM', TIMERS, 'w' .. actor)
  end_rest(split(actor), actor)
  call('UNLINK', MAILBOX .. actor, JOURNAL .. actor)
end

local function is_repeat(id)
  return id ~= '' and not call('SET', SEEN .. id, '', 'NX', 'PX', DEDUPLICATION_MS)
end

local known_subscribers = {}
local function subscribers(topic)
  if not known_subscribers[topic] then
    local types, seen = call('SMEMBERS', SUBSCRIBERS .. topic), {}
    for _, type in ipairs(types) do
      seen[type] = true
    end
    for _, rule in ipairs(call('SMEMBERS', PREFIXES)) do
      local prefix, type = split(rule)
      if not seen[type] and string.sub(topic, 1, #prefix) == prefix then
        seen[type] = true
        types[#types + 1] = type
      end
    end
    known_subscribers[topic] = types
  end
  return known_subscribers[topic]
end

function writes.mail(write)
  local is_nudge = write[4] == 'nudge'
  if is_nudge or not is_repeat(write[4]) then
    deliver(write[1], write[2], write[3], is_nudge)
  end
end

function writes.broadcast(write)
  local topic, source, envelope, marks, id, sender = unpack(write)
  if is_repeat(id) then
    return
  end
  for _, type in ipairs(subscribers(topic)) do
    local actor = type .. '/' .. source
    if actor ~= sender then
      deliver(actor, envelope, marks)
    end
  end
end

function writes.reply(write)
  local target, actor, call_id, envelope = unpack(write)
  if target == '' then
    if call('HGET', JOURNAL .. actor, call_id) ~= '' then
      return -- the turn that called is over
    end
    call('HSET', JOURNAL .. actor, call_id, envelope)
    local _, scope = split(actor)
    target = string.match(call('HGET', SCOPE .. scope, QUEUE .. actor) or '', '^(%w+) ')
  end
  if target then
    signal(target, { 'reply', call_id, envelope })
    signals[target].stored = true
  end
end

function writes.subscribe(write)
  local command = write[2] and 'SADD' or 'SREM'
  local kind, topic, type = string.match(write[1], '^(%a+)/([^/]*)/(.*)$')
  call(command, SUBSCRIPTIONS, write[1])
  if kind == 'type' then
    call(command, SUBSCRIBERS .. topic, type)
  else
    call(command, PREFIXES, topic .. '/' .. type)
  end
  known_subscribers = {}
end

function queries.subscriptions()
  return call('SMEMBERS', SUBSCRIPTIONS)
end

function queries.replies(from, to)
  local entries, size = {}, 0
  while #entries < 100 and size < LARGEST_ANSWER do
    local entry = call('XRANGE', REPLIES .. process, from, to, 'COUNT', 1)[1]
    if not entry then
      break
    end
    entries[#entries + 1], size, from = entry, size + #entry[2][2], '(' .. entry[1]
  end
  return entries
end
