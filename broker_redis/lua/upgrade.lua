-- Raising a namespace to this release's format. Older data is read as it is, and only added to lists.
-- Every batch of an older process then fails its format check, and heartbeats hand its leases to others.
--
-- uses prelude: call, int, now, queries
-- uses older: begin_listing
-- uses fleet: is_connected, is_outdated
-- offers: only_connects, raise_format_if_allowed

local SHORTEST_WAIT_MS = 2000
local NAMED_HOSTS = 3

-- Returns the names of the living hosts of an older release, and the latest heartbeat of any, living or not.
local function older_hosts()
  local beats, alive, last_beat = call('ZRANGE', BEATS, 0, -1, 'WITHSCORES'), {}, nil
  for i = 1, #beats, 2 do
    local host = cmsgpack.unpack(call('HGET', HOSTS, beats[i]))
    if is_outdated(host) then
      last_beat = tonumber(beats[i + 1])
      if is_connected(beats[i]) and now - last_beat <= host[3] then
        alive[#alive + 1] = host[1]
      end
    end
  end
  return alive, last_beat
end

-- Silent hosts may have died, or Redis may just have come back. They count as dead once it has been up and silent for
-- a while, and any reprieve after an outage is over. This notes when that wait began, and returns when it ends.
local function end_of_wait(last_beat, last_pulse)
  local stored = call('HMGET', META, 'wait_began', 'wait_ends', 'calm')
  local began = tonumber(stored[1])
  if began and last_beat < began and now - last_pulse <= SHORTEST_WAIT_MS then
    return tonumber(stored[2])
  end
  local ends = math.max(now + SHORTEST_WAIT_MS, tonumber(stored[3]) or 0)
  call('HSET', META, 'wait_began', int(now), 'wait_ends', int(ends))
  return ends
end

local function is_from_a_host(batch)
  for _, operation in ipairs(batch) do
    if operation[1] == 'take_over' or operation[1] == 'claim' or operation[1] == 'beat' and operation[2] then
      return true
    end
  end
end

-- Such a batch is never made to wait: its process may be about to say that it is a host.
local function only_connects(batch)
  for _, operation in ipairs(batch) do
    if operation[1] ~= 'denied' and operation[1] ~= 'beat' and operation[1] ~= 'leave' then
      return false
    end
  end
  return true
end

-- A host raises the format at once, and any other process only when no older host is alive.
-- If it is not raised, returns the names of those hosts, and whether it is merely too soon to be sure of them.
local function raise_format_if_allowed(batch, last_pulse)
  if not is_from_a_host(batch) then
    local alive, last_beat = older_hosts()
    if #alive > 0 then
      local more = #alive > NAMED_HOSTS and ' and ' .. #alive - NAMED_HOSTS .. ' more' or ''
      return table.concat(alive, ', ', 1, math.min(#alive, NAMED_HOSTS)) .. more
    elseif last_beat and now < end_of_wait(last_beat, last_pulse) then
      return '', true
    end
  end
  call('HSET', META, 'format', FORMAT)
  call('HDEL', META, 'wait_began', 'wait_ends')
  begin_listing()
end

-- The batch has raised the format by the time that this runs.
function queries.take_over()
  return true
end
