-- Documents: a hash each, with body, tags, scope and 'time id', its member in every index.
--
-- uses prelude: OWNS_DOCUMENT, call, cancelled, changed, is_deleted, queries, stamp, writes
-- uses logs: watch
-- offers: holds

local SCAN_LIMIT = 2000

local function index_of(kind, name, value)
  return INDEX .. kind .. '/' .. #name .. ':' .. name .. '=' .. value
end

local function indexed(name)
  return string.byte(name) ~= 95 -- '_'
end

local function has_tags(tags, wanted)
  for name, value in pairs(wanted) do
    if tags[name] ~= value then
      return false
    end
  end
  return true
end

-- Moves a document between indexes, and says whether any tag changed.
local function reindex(kind, member, old, new)
  local differs = false
  for name, value in pairs(old) do
    if new[name] ~= value then
      differs = true
      if indexed(name) then
        call('ZREM', index_of(kind, name, value), member)
      end
    end
  end
  for name, value in pairs(new) do
    if old[name] ~= value then
      differs = true
      if indexed(name) then
        call('ZADD', index_of(kind, name, value), 0, member)
      end
    end
  end
  return differs
end

function writes.put(write)
  local kind, id, scope, tags, body = unpack(write)
  if scope ~= '' and is_deleted(scope) then
    return
  end
  local name = kind .. '/' .. id
  local old = call('HMGET', DOCUMENT .. name, 'tags', 'scope', 'member')
  local member = old[3] or stamp() .. id
  if not old[3] then
    call('ZADD', INDEX .. kind .. '/', 0, member)
  end
  if old[2] ~= scope then
    if old[2] then
      call('HDEL', SCOPE .. old[2], OWNS_DOCUMENT .. name)
    end
    if scope ~= '' then
      call('HSET', SCOPE .. scope, OWNS_DOCUMENT .. name, '')
    end
  end
  if reindex(kind, member, old[1] and cmsgpack.unpack(old[1]) or {}, tags) or old[2] ~= scope then
    call('HSET', DOCUMENT .. name, 'body', body, 'tags', cmsgpack.pack(tags), 'scope', scope, 'member', member)
    changed['d' .. name] = true
  else
    call('HSET', DOCUMENT .. name, 'body', body)
  end
end

function writes.remove(write)
  local kind, name = write[1], write[1] .. '/' .. write[2]
  local old = call('HMGET', DOCUMENT .. name, 'tags', 'scope', 'member')
  if old[1] then
    reindex(kind, old[3], cmsgpack.unpack(old[1]), {})
    call('ZREM', INDEX .. kind .. '/', old[3])
    call('HDEL', SCOPE .. old[2], OWNS_DOCUMENT .. name)
    call('DEL', DOCUMENT .. name)
    changed['d' .. name] = true
  end
end

local function holds(guard)
  for _, condition in ipairs(guard[1]) do
    local tags = call('HGET', DOCUMENT .. condition[1] .. '/' .. condition[2], 'tags')
    if (tags and has_tags(cmsgpack.unpack(tags), condition[3])) ~= condition[4] then
      return false
    end
  end
  return not cancelled(guard[2])
end

-- Returns the document, false if there is none, and true if it lacks the tags and is being watched.
function queries.document(name, wanted)
  local document = call('HMGET', DOCUMENT .. name, 'member', 'tags', 'body')
  if not document[1] then
    return false
  elseif has_tags(cmsgpack.unpack(document[2]), wanted) then
    return document
  end
  watch('d' .. name)
  return true
end

function queries.documents(kind, wanted, after, limit, newest_first)
  local index, smallest = INDEX .. kind .. '/', math.huge
  for name, value in pairs(wanted) do
    local size = indexed(name) and call('ZCARD', index_of(kind, name, value)) or math.huge
    if size < smallest then
      index, smallest = index_of(kind, name, value), size
    end
  end
  local found, scanned = {}, 0
  local command, first, last = 'ZRANGEBYLEX', '-', '+'
  if newest_first then
    command, first, last = 'ZREVRANGEBYLEX', '+', '-'
  end
  while scanned < SCAN_LIMIT do
    local members = call(command, index, after == '' and first or '(' .. after, last, 'LIMIT', 0, limit + 1)
    for _, member in ipairs(members) do
      local document = call('HMGET', DOCUMENT .. kind .. '/' .. string.sub(member, 17), 'member', 'tags', 'body')
      if document[1] and has_tags(cmsgpack.unpack(document[2]), wanted) then
        if #found == limit then
          return { found, after }
        end
        found[#found + 1] = document
      end
      after = member
    end
    if #members <= limit then
      return { found, '' }
    end
    scanned = scanned + #members
  end
  return { found, after }
end
