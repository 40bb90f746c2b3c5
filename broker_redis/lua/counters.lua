-- Counters: a hash for each set of them, in which a key has its totals as one packed map.
--
-- uses prelude: OWNS_COUNTERS, call, is_deleted, read_hash, reads, scope_and_name, writes
-- uses owning: erase_leftover, erasers, is_leftover, own

function writes.add(write)
  local scope, name, key, amounts = unpack(write)
  if is_deleted(scope) then
    return
  end
  erase_leftover(scope, OWNS_COUNTERS, name)
  local counters = COUNTERS .. scope .. '/' .. name
  local stored = call('HGET', counters, key)
  if stored then
    for counter, total in pairs(cmsgpack.unpack(stored)) do
      amounts[counter] = (amounts[counter] or 0) + total
    end
  else
    call('HSET', SCOPE .. scope, OWNS_COUNTERS .. name, '')
    own(scope, OWNS_COUNTERS .. name)
  end
  call('HSET', counters, key, cmsgpack.pack(amounts))
end

erasers[OWNS_COUNTERS] = function(scope, name)
  call('UNLINK', COUNTERS .. scope .. '/' .. name)
end

function reads.counters(counters)
  local scope, name = scope_and_name(counters)
  return is_leftover(scope, OWNS_COUNTERS, name) and {} or read_hash(COUNTERS .. counters)
end
