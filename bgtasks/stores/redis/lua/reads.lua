-- Reads of jobs. `get`, `find` and `dump` answer with lists that each begin with a `JobRow`.

local STATUSES = {
  'held', 'waiting', 'scheduled', 'parked', 'ready', 'running', 'succeeded', 'dead', 'cancelled',
}

local null, or_null = cjson.null, json.or_null
local reads = {}

local function text(value)
  return value ~= '' and value or null
end

local function time(value)
  return value ~= jobs.NEVER and value or null
end

-- A large payload or result is given as `true`.
local function row_of(job, brief, token)
  local id, payload, result, failures = job.id, '{}', null, {}
  if not brief then
    payload = job.large or redis.call('HGET', jobs.PAYLOADS, id)
    result = redis.call('HSTRLEN', jobs.RESULTS, id) > jobs.LARGE
      or or_null(redis.call('HGET', jobs.RESULTS, id))
    failures = redis.call('LRANGE', jobs.part('failures', id), 0, -1)
  end
  return {
    id, job.task, job.queue, job.priority, job.status, payload, text(job.envelope),
    job.created_at, job.run_at, time(job.started_at), time(job.finished_at), or_null(job.tag),
    text(token or job.token), job.run, job.used, job.crashes or 0, or_null(job.progress), result,
    or_null(job.error), failures,
  }
end

function reads.get(ids)
  jobs.preload(ids)
  local found = {}
  for _, id in ipairs(ids) do
    local original, token = jobs.resolve(id)
    local job = jobs.get(original)
    if job then found[#found + 1] = { row_of(job, false, token), id } end
  end
  return found
end

local function keys_matching(statuses, task, queue, tag)
  local keys = {}
  for _, status in ipairs(statuses) do
    for _, lane in ipairs(indexes.lanes(status)) do
      if (task or lane.task) == lane.task and (queue or lane.queue) == lane.queue then
        keys[#keys + 1] = tag and indexes.tagged(tag, status, lane) or lane[status]
      end
    end
  end
  return keys
end

function reads.find(statuses, task, queue, tag, limit, before, brief)
  local keys = keys_matching(statuses, json.or_nil(task), json.or_nil(queue), json.or_nil(tag))
  local rows = jobs.all(order.first(keys, limit, true, function(key)
    return before ~= null and redis.call('ZLEXCOUNT', key, '[' .. before, '+')
  end))
  for i, job in ipairs(rows) do rows[i] = { row_of(job, brief) } end
  return rows
end

function reads.steps(id)
  local steps = redis.call('LRANGE', jobs.part('step-names', id), 0, -1)
  for i, result in ipairs(batch.read('HMGET', jobs.part('steps', id), steps)) do
    steps[i] = { steps[i], result }
  end
  return steps
end

function reads.census()
  local counts = {}
  for _, status in ipairs(STATUSES) do
    for _, lane in ipairs(indexes.lanes(status)) do
      local key, oldest = lane[status], null
      if status == 'ready' or status == 'parked' then
        oldest = jobs.get(redis.call('ZRANGE', key, 0, 0)[1]).run_at
      end
      counts[#counts + 1] = { lane.queue, lane.task, status, redis.call('ZCARD', key), oldest }
    end
  end
  return { counts, redis.call('SMEMBERS', claims.PAUSED), workers.alive() }
end

local function dump_of(job)
  local parents, aliases = edges.from(job), redis.call('SMEMBERS', jobs.part('duplicates', job.id))
  for i, edge in ipairs(parents) do parents[i] = { edge[2], edge[3] } end
  for i, alias in ipairs(aliases) do
    local _, token = jobs.resolve(alias)
    aliases[i] = { alias, text(token) }
  end
  return {
    row_of(job), job.limit_key or '', or_null(job.unique_key), job.unique_until or 0,
    job.suspect or false, job.orphan or false, parents, aliases, reads.steps(job.id),
  }
end

function reads.dump(after, limit)
  local dumps = jobs.all(order.first(keys_matching(STATUSES), limit, false, function(key)
    return redis.call('ZLEXCOUNT', key, '-', '[' .. after)
  end))
  for i, job in ipairs(dumps) do dumps[i] = dump_of(job) end
  return dumps
end

return reads
