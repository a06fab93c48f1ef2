-- Jobs that wait for other jobs. `job.edges` counts a child's edges, and is nil for none.

local AWAITED = call.key('awaited')
local edges = {}

function edges.add(child, parent, strict)
  local parents = jobs.part('parents', child.id)
  if redis.call('HSETNX', parents, parent, strict and 'strict' or 'soft') == 1 then
    redis.call('SADD', jobs.part('children', parent), child.id)
    redis.call('SADD', AWAITED, parent)
    jobs.edit(child)
    child.edges = (child.edges or 0) + 1
  elseif strict then
    redis.call('HSET', parents, parent, 'strict')
  end
end

local function remove(child, parent)
  if redis.call('HDEL', jobs.part('parents', child.id), parent) == 0 then return end
  local children = jobs.part('children', parent)
  redis.call('SREM', children, child.id)
  if redis.call('EXISTS', children) == 0 then redis.call('SREM', AWAITED, parent) end
  jobs.edit(child)
  child.edges = child.edges > 1 and child.edges - 1 or nil
end

-- A child's edges, each as {child, parent id, strict}.
function edges.from(child)
  local found = {}
  if child.edges then
    for parent, kind in batch.in_twos(redis.call('HGETALL', jobs.part('parents', child.id))) do
      found[#found + 1] = { child, parent, kind == 'strict' }
    end
  end
  return found
end

-- The edges that point at any of these ids.
local function edges_to(parents)
  local found = {}
  if #parents == 0 or redis.call('EXISTS', AWAITED) == 0 then return found end
  for i, awaited in ipairs(batch.read('SMISMEMBER', AWAITED, parents)) do
    if awaited == 1 then
      for _, child in ipairs(jobs.all(redis.call('SMEMBERS', jobs.part('children', parents[i])))) do
        local kind = redis.call('HGET', jobs.part('parents', child.id), parents[i])
        found[#found + 1] = { child, parents[i], kind == 'strict' }
      end
    end
  end
  return found
end

-- Returns a test of whether an edge points at an id.
function edges.awaited()
  local any = redis.call('EXISTS', AWAITED) == 1
  return function(id) return any and redis.call('SISMEMBER', AWAITED, id) == 1 end
end

function edges.remove_all(child)
  for _, edge in ipairs(edges.from(child)) do remove(child, edge[2]) end
end

-- Acts on these edges, and then on those that point at each child that this cancels.
local function settle(pending)
  while #pending > 0 do
    jobs.preload(batch.column(pending, 2))
    local cancelled, freed = {}, {}
    for _, edge in ipairs(pending) do
      local child, parent, strict = edge[1], jobs.get(edge[2]), edge[3]
      local status = parent and parent.status
      local unfinished = not indexes.FINISHED[child.status]
      local over = not parent or indexes.FINISHED[status]
      if status == 'succeeded' or (over and not strict) or edge[2] == child.id then
        remove(child, edge[2])
        freed[#freed + 1] = child
      elseif not parent then
        freed[#freed + 1], edge.orphans = child, true
      elseif status == 'cancelled' and unfinished and child.status ~= 'running' then
        jobs.finish(child, 'cancelled')
        cancelled[#cancelled + 1] = child.id
      end
    end
    for _, edge in ipairs(pending) do
      if edge.orphans and not indexes.FINISHED[edge[1].status] then
        jobs.edit(edge[1])
        edge[1].orphan = true
      end
    end
    for _, child in ipairs(freed) do line.stop_waiting(child) end
    pending = edges_to(cancelled)
  end
end

-- For ids whose jobs may have finished or gone.
function edges.settle_parents(ids)
  settle(edges_to(ids))
end

function edges.settle_children(children)
  local pending = {}
  for _, child in ipairs(children) do batch.extend(pending, edges.from(child)) end
  settle(pending)
end

-- Turns the edges that point at duplicates to their originals.
function edges.repoint(duplicates)
  local moved = edges_to(duplicates)
  for _, edge in ipairs(moved) do
    remove(edge[1], edge[2])
    edge[2] = jobs.resolve(edge[2])
    edges.add(edge[1], edge[2], edge[3])
  end
  for _, edge in ipairs(moved) do
    edge[3] = redis.call('HGET', jobs.part('parents', edge[1].id), edge[2]) == 'strict'
  end
  settle(moved)
end

return edges
