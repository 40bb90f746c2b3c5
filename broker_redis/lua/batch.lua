-- Runs a batch of operations, each { name, arguments... }, and returns a result for each.

local KEEP_BATCH_MS = 7 * 24 * 3600 * 1000
local KEEP_REPLIES_MS = 3600 * 1000

local number, last = tonumber(ARGV[2]), tonumber(call('HGET', BATCH .. process, 'number')) or 0
if number < last then
  return redis.error_reply('STALE this batch was overtaken by a later one')
end
-- A batch that comes again, because its reply was lost, gets its stored results.
local repeated = number == last and cmsgpack.unpack(call('HGET', BATCH .. process, 'results'))
local results, to_store, wrote = {}, {}, false

keep_pulse()

for i, operation in ipairs(cmsgpack.unpack(ARGV[3])) do
  local name = operation[1]
  if repeated and operations[name] then
    results[i] = repeated[i]
  else
    local ran, result = pcall(operations[name] or queries[name], unpack(operation, 2))
    if not ran then
      result = refusal('error', type(result) == 'table' and result.err or tostring(result))
    end
    results[i] = result
    to_store[i] = operations[name] ~= nil and result
    wrote = wrote or operations[name] and (name ~= 'claim' or not ran or #result[1] > 0)
  end
end

if wrote then
  call('HSET', BATCH .. process, 'number', ARGV[2], 'results', cmsgpack.pack(to_store))
  call('PEXPIRE', BATCH .. process, KEEP_BATCH_MS)
end

for type, has_work in pairs(readied) do
  if has_work then
    wake(type)
  end
end

for target in pairs(changed) do
  local watchers = call('SMEMBERS', WATCH .. target)
  for _, watcher in ipairs(watchers) do
    signal(watcher, { 'changed', target })
  end
  if #watchers > 0 then
    call('DEL', WATCH .. target)
  end
end

for target, items in pairs(signals) do
  local id = ''
  if items.stored then -- a signal is lost with its connection, and a reply must not be
    items.stored = nil
    id = call('XADD', REPLIES .. target, '*', 'signals', cmsgpack.pack(items))
    call('PEXPIRE', REPLIES .. target, KEEP_REPLIES_MS)
  end
  call('SPUBLISH', SIGNALS .. target, cmsgpack.pack({ id, items }))
end

return cmsgpack.pack({ results, next_timer })
