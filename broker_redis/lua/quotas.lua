-- The queue of calls that wait for a quota. runtime_core/_tickets.py explains it, and the constants.
-- Costs and times are microseconds here.
--
-- uses prelude: call, int, is_spent, micros, operations, spend
-- uses quota_lanes: quota_lanes

local BURST = 1000000
local STEPS = 100
local LAPSED_SEATS = 20 -- that one ask ends
local KEEP_QUOTA_MS = 60000

local function open_quota(name)
  local quota = { seat_cache = {}, keys = {} }
  for i, part in ipairs({ 'state', 'seats', 'tickets', 'turns', 'ages', 'resting' }) do
    quota[part] = QUOTA .. part .. ':' .. name
    quota.keys[i] = quota[part]
  end
  local stored = call('HGET', quota.state, 'totals')
  if not stored then -- the state expires first, and the other keys mean nothing without it
    call('UNLINK', unpack(quota.keys))
  end
  -- `held` is, for each throttle, the cost of the permits that are set aside.
  quota.clock, quota.standstill, quota.held = unpack(stored and cmsgpack.unpack(stored) or { 0, 0, {} })
  return quota
end

-- Returns how many seats there are. With none, nobody waits, and the queue is deleted.
local function store_quota(quota)
  local count = call('ZCARD', quota.seats)
  if count == 0 then
    call('UNLINK', unpack(quota.keys))
    return 0
  end
  for id, seat in pairs(quota.seat_cache) do
    if seat then
      call('HSET', quota.state, 's' .. id, cmsgpack.pack(seat))
    end
  end
  call('HSET', quota.state, 'totals', cmsgpack.pack({ quota.clock, quota.standstill, quota.held }))
  for _, key in ipairs(quota.keys) do
    call('PEXPIRE', key, key == quota.state and KEEP_QUOTA_MS or 2 * KEEP_QUOTA_MS)
  end
  return count
end

-- A seat has the count of its `asks`, and the `permits` set aside for it, each as { ticket number, costs }.
local function find_seat(quota, id)
  if quota.seat_cache[id] == nil then
    local stored = call('HGET', quota.state, 's' .. id)
    quota.seat_cache[id] = stored and cmsgpack.unpack(stored)
  end
  return quota.seat_cache[id]
end

local function add_costs(totals, costs, sign)
  for i, cost in ipairs(costs) do
    totals[i] = (totals[i] or 0) + sign * cost
  end
end

-- Its tickets are dropped later, as each comes to the front.
local function end_seat(quota, id)
  local seat = find_seat(quota, id)
  for _, permit in ipairs(seat and seat.permits or {}) do
    add_costs(quota.held, permit[2], -1)
  end
  quota.seat_cache[id] = false
  call('HDEL', quota.state, 's' .. id)
  call('ZREM', quota.seats, id)
end

local function lane_prefix(lane)
  return #lane .. ':' .. lane
end

-- Tickets sort by lane, and within it by the 32 digits that follow.
local function ticket_member(id, ticket)
  local number, lane, weight, costs, since = unpack(ticket)
  local place = string.format('%016d%016d', since > 0 and since or micros, number)
  return lane_prefix(lane) .. place .. cmsgpack.pack({ id, number, weight, costs })
end

local function change_tickets(quota, id, seat, joining, leaving)
  local left, kept = {}, {}
  for _, ticket in ipairs(leaving) do
    left[ticket[1]] = true
    call('ZREM', quota.tickets, ticket_member(id, ticket))
  end
  for _, permit in ipairs(seat.permits) do
    if left[permit[1]] then
      add_costs(quota.held, permit[2], -1)
    else
      kept[#kept + 1] = permit
    end
  end
  seat.permits = kept
  for _, ticket in ipairs(joining) do
    call('ZADD', quota.tickets, 0, ticket_member(id, ticket))
    quota_lanes.join(quota, ticket[2], ticket[3])
  end
  spend(#leaving + 5 * #joining)
end

-- Charges a throttle, and returns how far it then is from full.
local function charge_throttle(name, cost)
  return math.floor(operations.throttle(name, 1000000, 0, cost, 0) * 1000000 + 0.5)
end

-- Gives out the permits that are due, and returns the time until the next.
local function set_permits_aside(quota, throttles)
  local owed = {}
  for i, name in ipairs(throttles) do
    owed[i] = charge_throttle(name, 0) + (quota.held[i] or 0)
  end
  for _ = 1, STEPS do
    local turn = quota_lanes.next(quota)
    if not turn then
      return BURST
    end
    local prefix = lane_prefix(turn.lane)
    local first, second = unpack(call('ZRANGEBYLEX', quota.tickets, '[' .. prefix, '(' .. prefix .. ':', 'LIMIT', 0, 2))
    if first then
      local id, number, weight, costs = unpack(cmsgpack.unpack(string.sub(first, #prefix + 33)))
      local seat, due_in = find_seat(quota, id), math.max(unpack(owed)) - BURST
      if seat and due_in > 0 then
        return due_in
      end
      call('ZREM', quota.tickets, first)
      if seat then
        seat.permits[#seat.permits + 1] = { number, costs }
        add_costs(quota.held, costs, 1)
        add_costs(owed, costs, 1)
        quota_lanes.charge(quota, turn, math.max(unpack(costs)), weight, second)
      end
    else
      quota_lanes.rest(quota, turn)
    end
    spend(9)
    if is_spent() then
      break
    end
  end
  return 0
end

local function collect_permits(quota, seat, throttles)
  local numbers, total = {}, {}
  for i, permit in ipairs(seat.permits) do
    numbers[i] = permit[1]
    add_costs(total, permit[2], 1)
  end
  seat.permits = {}
  add_costs(quota.held, total, -1)
  for i, cost in ipairs(total) do
    charge_throttle(throttles[i], cost)
  end
  return numbers
end

function operations.ask_quota(name, ask)
  local throttles, pause, id, number, joining, leaving, waiting, lapse = unpack(ask)
  local quota = open_quota(name)
  call('ZADD', quota.seats, int(micros), id)
  for _, lapsed in ipairs(call('ZRANGEBYSCORE', quota.seats, 0, int(micros - lapse), 'LIMIT', 0, LAPSED_SEATS)) do
    end_seat(quota, lapsed)
  end
  local seat = find_seat(quota, id) or { asks = 0, permits = {} }
  local permits, due_in, seated = {}, 0, seat.asks == number and waiting > 0
  if seated then
    quota.seat_cache[id], seat.asks = seat, number + 1
    change_tickets(quota, id, seat, joining, leaving)
    due_in = charge_throttle(pause, 0) - BURST
    if due_in <= 0 then
      due_in = set_permits_aside(quota, throttles)
      permits = collect_permits(quota, seat, throttles)
    end
    seated = #permits < waiting
  end
  if not seated then
    end_seat(quota, id)
  end
  return { permits, seated, micros, due_in, store_quota(quota) }
end
