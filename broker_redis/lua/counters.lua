-- Counters: a hash for each set of them, in which a key has its totals as one packed map.
--
-- uses prelude: OWNS_COUNTERS, call, is_deleted, queries, writes

function writes.add(write)
  local scope, name, key, amounts = unpack(write)
  if is_deleted(scope) then
    return
  end
  local counters = COUNTERS .. scope .. '/' .. name
  local stored = call('HGET', counters, key)
  if stored then
    for counter, total in pairs(cmsgpack.unpack(stored)) do
      amounts[counter] = (amounts[counter] or 0) + total
    end
  else
    call('HSET', SCOPE .. scope, OWNS_COUNTERS .. name, '')
  end
  call('HSET', counters, key, cmsgpack.pack(amounts))
end

function queries.counters(name)
  return call('HGETALL', COUNTERS .. name)
end
