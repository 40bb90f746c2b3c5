-- A lease token is 'process ready-entry nonce'. The entry stays pending for as long as the lease.
--
-- uses prelude: GROUP, QUEUE, TRIES, call, checked, int, known_deleted, read_record, signal, split
-- uses mail: enqueue
-- offers: count_tries, delete_retired, hand_back, holder_of, owned, requeue, retire, revoke

local function holder_of(token)
  return string.match(token or '', '^(%w+) (%S+) ')
end

-- The one ownership check. Returns the actor's type, its scope's key, whether it has had other tries,
-- and a mark of its message that is cancelled.
local function owned(lease)
  local type, scope = split(lease[1])
  local record, mark = read_record(scope, lease[4], { QUEUE .. lease[1], TRIES .. lease[1] })
  if record[1] == lease[2] then
    local key = SCOPE .. scope
    known_deleted[scope], checked[key] = false, false
    return type, key, record[2], mark
  end
end

local retired = {} -- ready entries by type, deleted together

local function delete_retired()
  for type, entries in pairs(retired) do
    redis.pcall('XACK', READY .. type, GROUP, unpack(entries))
    redis.pcall('XDEL', READY .. type, unpack(entries))
  end
  retired = {}
end

local function retire(type, entry)
  local entries = retired[type] or {}
  retired[type], entries[#entries + 1] = entries, entry
  if #entries == 1000 then
    delete_retired()
  end
end

local function count_tries(key, actor, failed, crashed)
  local failures, crashes = string.match(call('HGET', key, TRIES .. actor) or '0 0', '(%d+) (%d+)')
  call('HSET', key, TRIES .. actor, int(failures + (failed and 1 or 0)) .. ' ' .. int(crashes + (crashed and 1 or 0)))
end

local function requeue(actor)
  local type, scope = split(actor)
  call('HSET', SCOPE .. scope, QUEUE .. actor, '')
  enqueue(type, actor)
end

-- Ends a lease that its holder has not given up, if there is one.
local function revoke(actor, token)
  local holder, entry = holder_of(token)
  if holder then
    retire((split(actor)), entry)
    signal(holder, { 'lost', token })
  end
  return holder
end

-- Hands back a process's leases, except those whose tokens are in `kept`. It looks at no more than `allowance`
-- of them, and returns what is left of that.
local function hand_back(holder, types, crashed, kept, allowance)
  for _, type in ipairs(types) do
    local from = '-'
    while allowance > 0 do
      local pending = redis.pcall('XPENDING', READY .. type, GROUP, from, '+', math.min(500, allowance), holder)
      if pending.err or #pending == 0 then
        break
      end
      allowance = allowance - #pending
      for _, item in ipairs(pending) do
        local entry = call('XRANGE', READY .. type, item[1], item[1])[1]
        local actor = entry and entry[2][2] or '/'
        local key = SCOPE .. select(2, split(actor))
        local readable, token = pcall(call, 'HGET', key, QUEUE .. actor) -- one spoilt key must not stop the rest
        local token_holder, token_entry = holder_of(readable and token)
        if token_holder ~= holder or token_entry ~= item[1] then
          retire(type, item[1])
        elseif not kept[token] then
          revoke(actor, token)
          count_tries(key, actor, false, crashed)
          requeue(actor)
        end
        from = '(' .. item[1]
      end
    end
  end
  return allowance
end
