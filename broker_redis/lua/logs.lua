-- Logs, and the watchers of logs and documents.
--
-- uses prelude: OWNS_LOG, call, changed, int, is_deleted, is_spent, now, process, reads, scope_and_name, set_timer
-- uses prelude: signal, spend, writes
-- uses owning: erase_leftover, erasers, is_leftover, own
-- offers: sweep, tell_watchers, watch

local WATCH_MS = 60000 -- a watcher asks again well before this
local SWEEP_MS = 1000 -- between two sweeps of a log, so that each finds a number of entries to delete
local SWEEP_ENTRIES = 500

local function watch(target)
  local watchers = call('GET', WATCH .. target) or ''
  if not string.find(watchers, process, 1, true) then
    watchers = watchers .. process .. ' '
  end
  call('SET', WATCH .. target, watchers, 'PX', WATCH_MS)
end

local function tell_watchers()
  local targets, keys = {}, {}
  for target in pairs(changed) do
    targets[#targets + 1] = target
    keys[#targets] = WATCH .. target
  end
  for first = 1, #keys, 1000 do
    for i, watchers in ipairs(call('MGET', unpack(keys, first, math.min(first + 999, #keys)))) do
      if watchers then
        for watcher in string.gmatch(watchers, '%S+') do
          signal(watcher, { 'changed', targets[first + i - 1] })
        end
        call('DEL', keys[first + i - 1])
      end
    end
  end
end

function writes.append(write)
  local scope, name, entry, keep = unpack(write)
  if is_deleted(scope) then
    return
  end
  erase_leftover(scope, OWNS_LOG, name)
  local log, id = scope .. '/' .. name, nil
  if keep == 0 then
    id = call('XADD', LOG .. log, '0-*', 'e', entry)
  else
    id = call('XADD', LOG .. log, '0-*', 'e', entry, 'until', int(now + keep))
    if changed['l' .. log] ~= keep then
      set_timer('s' .. log, keep)
    end
  end
  if id == '0-1' then
    call('HSET', SCOPE .. scope, OWNS_LOG .. name, '0-0')
    own(scope, OWNS_LOG .. name)
  end
  changed['l' .. log] = keep
end

erasers[OWNS_LOG] = function(scope, name)
  local log = scope .. '/' .. name
  call('ZREM', TIMERS, 's' .. log)
  call('UNLINK', LOG .. log)
  changed['l' .. log] = true
end

-- Entries are read one at a time, since nothing says beforehand how large they are.
local function entry_after(key, id)
  local entry = call('XRANGE', key, '(' .. id, '+', 'COUNT', '1')[1]
  spend(1, entry and #entry[2][2])
  return entry
end

-- Deletes the entries whose time is up. The scope remembers how far the log is clean.
local function sweep(log)
  local scope, name = scope_and_name(log)
  local clean = call('HGET', SCOPE .. scope, OWNS_LOG .. name)
  if not clean then
    return
  end
  local key, expired, again = LOG .. log, {}, 0
  repeat
    local entry = entry_after(key, clean)
    local ends = entry and tonumber(entry[2][4])
    if not entry or ends and ends > now then
      again = entry and math.max(ends - now, SWEEP_MS)
      break
    end
    clean, expired[#expired + 1] = entry[1], ends and entry[1]
  until #expired == SWEEP_ENTRIES or is_spent()
  if #expired > 0 then
    call('XDEL', key, unpack(expired))
    spend(#expired)
  end
  call('HSET', SCOPE .. scope, OWNS_LOG .. name, clean)
  if again then
    set_timer('s' .. log, again)
  end
end

function reads.read_log(log, after, limit, wait)
  local scope, name = scope_and_name(log)
  local found, size, key, id = {}, 0, LOG .. log, '0-' .. int(math.max(after, 0))
  local is_gone = is_leftover(scope, OWNS_LOG, name)
  while #found < limit and size < LARGEST_READ and not is_gone do
    local entry = entry_after(key, id)
    if not entry then
      break
    end
    id, size = entry[1], size + #entry[2][2]
    found[#found + 1] = { tonumber(string.sub(id, 3)), entry[2][2] }
  end
  if wait and #found == 0 then
    watch('l' .. log)
    spend(2)
  end
  return found
end
