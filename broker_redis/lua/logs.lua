-- Logs, and the watchers of logs and documents.
--
-- uses prelude: OWNS_LOG, call, changed, int, is_deleted, now, process, queries, set_timer, signal, writes
-- offers: sweep, tell_watchers, watch

local WATCH_MS = 60000 -- a watcher asks again well before this
local SWEEP_MS = 10000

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
  end
  changed['l' .. log] = keep
end

-- Deletes the entries whose time is up. The scope remembers how far the log is clean.
local function sweep(log)
  local scope, name = string.match(log, '^([^/]*)/(.*)$')
  local clean = call('HGET', SCOPE .. scope, OWNS_LOG .. name)
  if not clean then
    return
  end
  local entries = call('XRANGE', LOG .. log, '(' .. clean, '+', 'COUNT', 1000)
  local again = #entries == 1000 and 0
  for _, entry in ipairs(entries) do
    local ends = tonumber(entry[2][4])
    if ends and ends > now then
      again = math.min(math.max(ends - now, SWEEP_MS), 10 * (ends - now))
      break
    elseif ends then
      call('XDEL', LOG .. log, entry[1])
    end
    clean = entry[1]
  end
  call('HSET', SCOPE .. scope, OWNS_LOG .. name, clean)
  if again then
    set_timer('s' .. log, again)
  end
end

function queries.read_log(log, after, limit, wait)
  local found = {}
  for i, entry in ipairs(call('XRANGE', LOG .. log, '0-' .. int(after + 1), '+', 'COUNT', limit)) do
    found[i] = { tonumber(string.sub(entry[1], 3)), entry[2][2] }
  end
  if wait and #found == 0 then
    watch('l' .. log)
  end
  return found
end
