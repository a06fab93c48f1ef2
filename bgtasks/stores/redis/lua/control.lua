-- Job control, limits, retention and loading.

local now, FINISHED = call.now, indexes.FINISHED
local control = {}

local function same_limit(a, b)
  if not (a and b) then return a == b end
  return a.concurrency == b.concurrency and a.rate == b.rate and a.period == b.period
end

local function apply_limit(task, limit)
  limits.set(task, limit)
  for _, status in ipairs({ 'ready', 'parked', 'running' }) do
    for _, lane in ipairs(indexes.lanes(status)) do
      if lane.task == task then
        for _, job in ipairs(jobs.all(redis.call('ZRANGE', lane[status], 0, -1))) do
          jobs.edit(job)
          job.limited = limit and true or nil
          if status ~= 'running' then job.status = limit and 'parked' or 'ready' end
        end
      end
    end
  end
end

function control.declare(declared, replace)
  for task, row in pairs(declared) do
    local stored = limits.of(task)
    local limit = row ~= cjson.null
      and { concurrency = json.or_nil(row[1]), rate = json.or_nil(row[2]), period = row[3] }
    if (replace or not stored) and not same_limit(limit, stored) then apply_limit(task, limit) end
  end
  line.tidy()
end

function control.cancel(ids)
  local stopping, cancelled = 0, {}
  for _, job in ipairs(jobs.originals(ids)) do
    if job.status == 'running' then
      jobs.edit(job)
      job.cancelling, call.wake, stopping = true, true, stopping + 1
    elseif not FINISHED[job.status] then
      jobs.finish(job, 'cancelled')
      cancelled[#cancelled + 1] = job.id
    end
  end
  edges.settle_parents(cancelled)
  line.tidy()
  return stopping + #cancelled
end

-- Takes the job's unique key, if it has one, unless another job holds it.
local function take_key(job, holders)
  if not job.unique_key then return true end
  for _, holder in ipairs(holders[job.unique_key]) do
    if holder ~= job.id then return false end
  end
  admission.add_holder(holders, job)
  return true
end

function control.retry(ids)
  local candidates, revived = order.sort_jobs(jobs.originals(ids)), {}
  local holders = admission.key_holders(candidates)
  for _, job in ipairs(candidates) do
    if (job.status == 'dead' or job.status == 'cancelled') and take_key(job, holders) then
      jobs.edit(job)
      job.status, job.run_at, job.used, job.finished_at = 'waiting', now, 0, jobs.NEVER
      job.crashes, job.suspect, job.orphan, job.error = nil, nil, nil, nil
      revived[#revived + 1] = job
    end
  end
  edges.settle_children(revived)
  for _, job in ipairs(revived) do line.stop_waiting(job) end
  line.tidy()
  return #revived
end

function control.delete(ids)
  local unowned = {}
  for _, job in ipairs(jobs.originals(ids)) do
    if job.status ~= 'held' and job.status ~= 'running' then unowned[#unowned + 1] = job end
  end
  edges.settle_parents(removal.remove(unowned))
  line.tidy()
  return #unowned
end

function control.pause(queue, paused)
  redis.call(paused and 'SADD' or 'SREM', claims.PAUSED, queue)
  call.wake = not paused
end

local function remove_oldest(keys, latest, limit)
  if limit <= 0 then return 0 end
  local ids, is_awaited = {}, edges.awaited()
  -- Most calls find nothing old enough, so the sets are read in small pages at first.
  for id, age in order.merged(keys, 0) do
    if age > latest or #ids == limit then break end
    if not is_awaited(id) then ids[#ids + 1] = id end
  end
  removal.remove(jobs.all(ids))
  jobs.flush()
  return #ids
end

function control.prune(rules, limit)
  local total = 0
  for _, rule in ipairs(rules) do
    local before, keep, keys, pruned = json.or_nil(rule[2]), json.or_nil(rule[3]), {}, 0
    for i, pair in ipairs(rule[1]) do keys[i] = indexes.by_age(unpack(pair)) end
    if before then pruned = remove_oldest(keys, math.min(before, now), limit) end
    if keep then
      local excess = -keep
      for _, key in ipairs(keys) do excess = excess + redis.call('ZCARD', key) end
      pruned = pruned + remove_oldest(keys, now, math.min(excess, limit - pruned))
    end
    total = total + pruned
  end
  limits.prune()
  return total
end

local function restore(dump)
  local row, limit_key, unique_key, unique_until, suspect, orphan, parents, aliases, steps =
    unpack(dump)
  local id, task, queue, priority, status, payload, envelope, created_at, run_at, started_at,
    finished_at, tag, token, run, used, crashes, progress, result, cause, failures = unpack(row)
  local or_nil = json.or_nil
  local job = {
    id = id, status = status, task = task, queue = queue, owner = '', token = or_nil(token) or '',
    envelope = or_nil(envelope) or '', priority = priority, created_at = created_at,
    run_at = run_at, started_at = or_nil(started_at) or jobs.NEVER,
    finished_at = or_nil(finished_at) or jobs.NEVER, run = run, used = used,
    tag = or_nil(tag), progress = or_nil(progress), error = or_nil(cause),
    crashes = crashes > 0 and crashes or nil, suspect = suspect or nil, orphan = orphan or nil,
    limit_key = limit_key ~= '' and limit_key or nil, unique_key = or_nil(unique_key),
    unique_until = unique_until > 0 and unique_until or nil,
  }
  jobs.create(job, payload)
  redis.call('HSET', jobs.PAYLOADS, id, payload)
  if or_nil(result) then redis.call('HSET', jobs.RESULTS, id, result) end
  batch.write('RPUSH', jobs.part('failures', id), failures)
  for _, step in ipairs(steps) do jobs.add_step(id, unpack(step)) end
  for alias, its_token in pairs(aliases) do jobs.add_alias(alias, id, or_nil(its_token) or '') end
  for parent, strict in pairs(parents) do edges.add(job, parent, strict) end
  if not FINISHED[status] then line.up(job) end
end

function control.load(dumps)
  local is_vacant = jobs.vacancies(batch.column(batch.column(dumps, 1), 1))
  for _, dump in ipairs(dumps) do
    if is_vacant(dump[1][1]) then restore(dump) end
  end
  line.tidy()
end

return control
