-- The order in which the lanes of a quota get permits. runtime_core/_tickets.py explains it, and the constants.
-- `quota` has the names of its keys, its virtual `clock`, and the permits since that last advanced: `standstill`.
--
-- uses prelude: call, operations, stamp
-- offers: quota_lanes

local LONGEST_STANDSTILL = 16
local REMEMBERED_LANES = 10000
local NAME_BEGINS = 30 -- in a lane's entry, after what breaks ties

local quota_lanes = {}

-- Among equal tags, a lane that has just begun to wait goes first, then the heavier, then the earlier.
local function enter_lane(quota, lane, tag, weight, served)
  local time = stamp()
  local entry = string.format('%d%012.6f', served and 1 or 0, 1 / weight) .. time .. lane
  call('HSET', quota.state, 'l' .. lane, entry)
  call('ZADD', quota.turns, tag, entry)
  call('ZADD', quota.ages, time, entry)
end

local function remove_entry(quota, turn)
  call('ZREM', quota.turns, turn.entry)
  call('ZREM', quota.ages, turn.entry)
end

function quota_lanes.join(quota, lane, weight)
  if call('HEXISTS', quota.state, 'l' .. lane) == 0 then
    local first = tonumber(call('ZRANGE', quota.turns, 0, 0, 'WITHSCORES')[2])
    local front = math.min(quota.clock, first or quota.clock)
    local tag = math.max(front, tonumber(call('ZSCORE', quota.resting, lane)) or front)
    call('ZREM', quota.resting, lane)
    enter_lane(quota, lane, tag, weight, false)
  end
end

-- Returns the turn of the lane that gets the next permit, if any lane waits.
function quota_lanes.next(quota)
  local entry = call('ZRANGE', quota.standstill >= LONGEST_STANDSTILL and quota.ages or quota.turns, 0, 0)[1]
  local tag = entry and tonumber(call('ZSCORE', quota.turns, entry))
  return entry and { entry = entry, lane = string.sub(entry, NAME_BEGINS), tag = tag }
end

function quota_lanes.rest(quota, turn)
  remove_entry(quota, turn)
  call('HDEL', quota.state, 'l' .. turn.lane)
  call('ZADD', quota.resting, turn.tag, turn.lane)
  if call('ZCARD', quota.resting) > REMEMBERED_LANES then
    call('ZPOPMIN', quota.resting)
  end
end

function quota_lanes.charge(quota, turn, cost, weight, has_more)
  if quota.standstill >= LONGEST_STANDSTILL then -- out of turn, so the clock stays
    quota.standstill, turn.tag = 0, math.max(turn.tag, quota.clock + cost / weight)
  else
    quota.standstill = turn.tag > quota.clock and 0 or quota.standstill + 1
    quota.clock, turn.tag = turn.tag, turn.tag + cost / weight
  end
  if has_more then
    remove_entry(quota, turn)
    enter_lane(quota, turn.lane, turn.tag, weight, true)
  else
    quota_lanes.rest(quota, turn)
  end
end

function operations.correct_quota(name, lane, step)
  local entry = call('HGET', QUOTA .. 'state:' .. name, 'l' .. lane)
  local key, member = QUOTA .. (entry and 'turns:' or 'resting:') .. name, entry or lane
  local tag = call('ZSCORE', key, member)
  if tag then
    call('ZADD', key, tonumber(tag) + step, member)
  end
  return true
end
