-- Job records. A script loads them in batches, changes them in memory, and flushes them together.
--
-- Call `edit` before changing a job, and `flush` before reading an index.

local pack, unpack_record = struct.pack, struct.unpack
local RECORDS = call.key('jobs')

local jobs = {
  PAYLOADS = call.key('payloads'),
  RESULTS = call.key('results'),
  ALIASES = call.key('aliases'),
  -- The start or finish time of a job that has none. A missing owner, token or envelope is ''.
  NEVER = -math.huge,
  -- Payloads and results longer than this are left out of answers: see large.py.
  LARGE = 32768,
}

-- What every job has is packed by position. The rest, nil for most jobs, follows by name.
local LAYOUT = '<ssssssdddddI4I4c0'
local WITHOUT_RARE = '<ssssssdddddI4I4'

local function encode(job)
  local rare = ''
  if job.tag or job.limit_key or job.limited or job.unique_key or job.edges or job.crashes
    or job.suspect or job.orphan or job.cancelling or job.progress or job.error or job.large
  then
    rare = cmsgpack.pack({
      tag = job.tag, limit_key = job.limit_key, limited = job.limited, edges = job.edges,
      unique_key = job.unique_key, unique_until = job.unique_until, debounce = job.debounce,
      crashes = job.crashes, suspect = job.suspect, orphan = job.orphan,
      cancelling = job.cancelling, progress = job.progress, error = job.error, large = job.large,
    })
  end
  return pack(
    LAYOUT, job.status, job.task, job.queue, job.owner, job.token, job.envelope, job.priority,
    job.created_at, job.run_at, job.started_at, job.finished_at, job.run, job.used, rare
  )
end

local function decode(id, record)
  local status, task, queue, owner, token, envelope, priority, created_at, run_at, started_at,
    finished_at, run, used, rest = unpack_record(WITHOUT_RARE, record)
  local job = {
    id = id, status = status, task = task, queue = queue, owner = owner, token = token,
    envelope = envelope, priority = priority, created_at = created_at, run_at = run_at,
    started_at = started_at, finished_at = finished_at, run = run, used = used, edited = false,
  }
  if rest <= #record then
    for field, value in pairs(cmsgpack.unpack(record:sub(rest))) do job[field] = value end
  end
  return job
end

-- By id; false for one that is known to be missing.
local loaded, edited = {}, {}

function jobs.preload(ids)
  local wanted = {}
  for i = 1, #ids do
    if loaded[ids[i]] == nil then wanted[#wanted + 1] = ids[i] end
  end
  local records = batch.read('HMGET', RECORDS, wanted)
  for i = 1, #wanted do loaded[wanted[i]] = records[i] and decode(wanted[i], records[i]) end
end

function jobs.get(id)
  if loaded[id] == nil then jobs.preload({ id }) end
  return loaded[id]
end

-- The jobs among these ids that exist, in the same order.
function jobs.all(ids)
  jobs.preload(ids)
  local found = {}
  for i = 1, #ids do found[#found + 1] = loaded[ids[i]] or nil end
  return found
end

-- The id that this one stands for; for a duplicate, also its own token.
function jobs.resolve(id)
  local alias = not jobs.get(id) and redis.call('HGET', jobs.ALIASES, id)
  if not alias then return id end
  return cmsgpack.unpack(alias)
end

-- The jobs that these ids stand for, each once.
function jobs.originals(ids)
  jobs.preload(ids)
  local seen, resolved = {}, {}
  for _, id in ipairs(ids) do
    local original = jobs.resolve(id)
    if not seen[original] then resolved[#resolved + 1] = original end
    seen[original] = true
  end
  return jobs.all(resolved)
end

-- The key of a job's 'failures', 'steps', 'step-names', 'duplicates', 'parents' or 'children'.
function jobs.part(name, id)
  return call.prefix .. name .. ':' .. id
end

function jobs.add_alias(id, original, token)
  redis.call('HSET', jobs.ALIASES, id, cmsgpack.pack(original, token))
  redis.call('SADD', jobs.part('duplicates', original), id)
end

function jobs.add_step(id, name, result)
  if redis.call('HSETNX', jobs.part('steps', id), name, result) == 1 then
    redis.call('RPUSH', jobs.part('step-names', id), name)
  end
end

-- Returns a test of whether an id among these is free for a new job.
function jobs.vacancies(ids)
  jobs.preload(ids)
  local merged = {}
  if redis.call('EXISTS', jobs.ALIASES) == 1 then
    for i, alias in ipairs(batch.read('HMGET', jobs.ALIASES, ids)) do merged[ids[i]] = alias end
  end
  return function(id) return not (loaded[id] or merged[id]) end
end

-- The caller stores the payload.
function jobs.create(job, payload)
  if #payload > jobs.LARGE then job.large = true end
  job.edited = true
  loaded[job.id], edited[#edited + 1] = job, job
end

function jobs.edit(job)
  if job.edited then return end
  indexes.remove(job)
  job.edited = true
  edited[#edited + 1] = job
end

function jobs.finish(job, status)
  jobs.edit(job)
  if job.status == 'held' then job.unique_until = nil end
  job.status, job.finished_at, job.owner = status, call.now, ''
end

function jobs.forget(list)
  for _, job in ipairs(list) do
    jobs.edit(job)
    loaded[job.id] = false
  end
  batch.write('HDEL', RECORDS, batch.column(list, 'id'))
end

function jobs.flush()
  local fields, count = {}, 0
  for i = 1, #edited do
    local job = edited[i]
    if loaded[job.id] == job then
      job.edited = false
      indexes.add(job)
      fields[count + 1] = job.id
      fields[count + 2] = encode(job)
      count = count + 2
    end
  end
  edited = {}
  batch.write('HSET', RECORDS, fields)
  indexes.flush()
end

return jobs
