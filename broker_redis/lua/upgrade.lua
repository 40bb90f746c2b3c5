-- Raising a namespace to this release's format. Older data is read as it is, and only added to lists.
-- Every batch of an older process then fails its format check, and heartbeats hand its leases to others.
--
-- uses prelude: call, int, now, queries
-- uses older: begin_listing
-- uses fleet: is_connected, is_outdated
-- offers: asks_to_host, older_hosts, raise_format

local WATCH_SILENCE_MS = 2000 -- long enough for hosts to come back after an outage
local NAMED_HOSTS = 3

local function raise_format()
  call('HSET', META, 'format', FORMAT)
  call('HDEL', META, 'silent_since')
  begin_listing()
end

-- Hosts that are silent may have died, or Redis may just have come back. So the silence is watched for a while.
local function has_watched_silence(last_beat, last_pulse)
  local since = tonumber(call('HGET', META, 'silent_since'))
  if not since or last_beat >= since or now - last_pulse > WATCH_SILENCE_MS then
    since = now
    call('HSET', META, 'silent_since', int(now))
  end
  return now - since >= WATCH_SILENCE_MS
end

-- Returns the names of the living hosts of an older release, or nothing. Also whether it is too soon to be sure.
local function older_hosts(last_pulse)
  local beats, alive, last_beat = call('ZRANGE', BEATS, 0, -1, 'WITHSCORES'), {}, nil
  for i = 1, #beats, 2 do
    local host, silent = cmsgpack.unpack(call('HGET', HOSTS, beats[i])), now - beats[i + 1]
    if is_outdated(host) then
      last_beat = tonumber(beats[i + 1])
      if is_connected(beats[i]) and silent <= host[3] then
        alive[#alive + 1] = host[1]
      end
    end
  end
  if #alive > NAMED_HOSTS then
    return table.concat(alive, ', ', 1, NAMED_HOSTS) .. ' and ' .. #alive - NAMED_HOSTS .. ' more'
  elseif #alive > 0 then
    return table.concat(alive, ', ')
  end
  return nil, last_beat and not has_watched_silence(last_beat, last_pulse)
end

local function asks_to_host(operation)
  return operation[1] == 'take_over' or operation[1] == 'beat' and operation[2]
end

-- The batch has raised the format by the time that this runs.
function queries.take_over()
  return true
end
