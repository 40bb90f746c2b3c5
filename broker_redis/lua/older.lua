-- Listing what format 1 stored without lists: what each scope owns, and which actors rest.
-- It begins when the format is raised, and goes through the keys a few at a time. `listing` in meta is its cursor.
--
-- uses prelude: OWNS_COUNTERS, OWNS_DOCUMENT, OWNS_LOG, OWNS_TIMER, QUEUE, STATE, call, is_spent, read_hash, set_timer
-- uses prelude: spend, split
-- uses owning: own
-- uses resting: list_resting
-- offers: begin_listing, list_if_older, list_older

local LISTED = { [QUEUE] = true, [STATE] = true, [OWNS_LOG] = true }
LISTED[OWNS_COUNTERS], LISTED[OWNS_DOCUMENT], LISTED[OWNS_TIMER] = true, true, true

local function list_scope(scope)
  local fields = read_hash(SCOPE .. scope)
  for i = 1, #fields, 2 do
    local kind, name = string.sub(fields[i], 1, 1), string.sub(fields[i], 2)
    if LISTED[kind] then
      own(scope, fields[i])
    end
    local reason = kind == QUEUE and call('HGET', RESTING .. split(name), name)
    if reason then
      list_resting(split(name), name, string.sub(reason, 1, 1) == 'b')
    end
  end
end

local function begin_listing()
  call('HSET', META, 'listing', '0')
  set_timer('o', 0)
end

-- Goes on for as long as the allowance lasts. Returns whether every scope is listed.
local function list_older()
  local cursor = call('HGET', META, 'listing')
  if not cursor then
    return true
  end
  repeat
    local page = call('SCAN', cursor, 'MATCH', SCOPE .. '*', 'COUNT', 10)
    for _, key in ipairs(page[2]) do
      pcall(list_scope, string.sub(key, #SCOPE + 1)) -- one spoilt key must not stop the rest
    end
    cursor = page[1]
    spend(5)
  until cursor == '0' or is_spent()
  if cursor == '0' then
    call('HDEL', META, 'listing')
    return true
  end
  call('HSET', META, 'listing', cursor)
  set_timer('o', 0)
  return false
end

local function list_if_older(scope)
  if call('HEXISTS', META, 'listing') == 1 then
    list_scope(scope)
  end
end
