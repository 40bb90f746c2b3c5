-- A scope's route says in which lane its actors wait, and for which version's hosts.
--
-- uses prelude: QUEUE, ROUTE, call, is_deleted, is_spent, namespace, set_timer, spend, writes
-- uses owning: fields_of
-- uses older: list_if_older
-- uses ready: enqueue, queue_of, routes, withdraw
-- offers: move_ready

local PIECE, COMMANDS_TO_MOVE = 50, 12

-- Brings the actors that wait in another version's queue to that of their scope's route, a piece at a time.
-- `job` is 'scope/old version/family/the last field that was reached'.
local function move_ready(job)
  local scope, version, family, after = string.match(job, '^([^/]*)/([^/]*)/([^/]*)/(.*)$')
  for _, field in ipairs(fields_of(scope, after, PIECE)) do
    if string.sub(field, 1, 1) ~= QUEUE then
      return
    elseif is_spent() and after ~= QUEUE then
      break
    end
    local actor = string.sub(field, 2)
    local old = queue_of(actor, { '', 0, version, family })
    if old ~= queue_of(actor) and call('HGET', SCOPE .. scope, field) == '' then
      withdraw(old, actor)
      enqueue(actor)
    end
    spend(COMMANDS_TO_MOVE)
    after = field
  end
  local further = fields_of(scope, after, 1)[1]
  if further and string.sub(further, 1, 1) == QUEUE then
    set_timer('m' .. table.concat({ scope, version, family, after }, '/'), 0)
  end
end

function writes.route(write)
  local scope, lane, cost, version, family = unpack(write)
  local plain = lane == '' and version == ''
  if is_deleted(scope) or plain and not namespace.routed then
    return
  elseif not namespace.routed then
    namespace.routed = true
    call('HSET', META, 'routed', '')
  end
  local stored = call('HGET', SCOPE .. scope, ROUTE)
  if plain then
    call('HDEL', SCOPE .. scope, ROUTE)
  else
    call('HSET', SCOPE .. scope, ROUTE, cmsgpack.pack({ lane, cost, version, family }))
  end
  routes[scope] = nil
  local old = stored and cmsgpack.unpack(stored) or { '', 0, '', '' }
  if old[3] ~= version then
    list_if_older(scope)
    move_ready(table.concat({ scope, old[3], old[4], QUEUE }, '/'))
  end
end
