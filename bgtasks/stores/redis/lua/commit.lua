-- The commit: new jobs, outcomes and claims in one script.

local null, worker = cjson.null, call.worker

local function held_here(ids)
  local held, seen = {}, {}
  for _, job in ipairs(jobs.all(ids)) do
    if job.status == 'held' and job.owner == worker and not seen[job] then
      held[#held + 1], seen[job] = job, true
    end
  end
  return held
end

-- Iterates over the rows, which begin with an id and a run, whose attempts this worker owns.
local function accepted(rows)
  jobs.preload(batch.column(rows, 1))
  local i = 0
  return function()
    while i < #rows do
      i = i + 1
      local job = jobs.get(rows[i][1])
      if job and job.owner == worker and job.run == rows[i][2] then return job, rows[i] end
    end
  end
end

local function store_reports(reports)
  for job, report in accepted(reports) do
    jobs.edit(job)
    job.progress = report[3]
  end
end

local function store_steps(steps)
  local new_jobs = {}
  for job, step in accepted(steps) do
    local _, _, name, result, its_jobs = unpack(step)
    jobs.add_step(job.id, name, result)
    batch.extend(new_jobs, its_jobs)
  end
  admission.insert(new_jobs)
end

-- Returns how many were rejected.
local function store_outcomes(outcomes)
  local ended, results, without_result, new_jobs = {}, {}, {}, {}
  for job, outcome in accepted(outcomes) do
    local id, _, status, used, run_at, result, cause, failure, its_jobs = unpack(outcome)
    jobs.edit(job)
    job.used = used
    if run_at ~= null then job.run_at = run_at end
    if cause ~= null then
      job.error = cause
    elseif job.error and (status == 'succeeded' or status == 'dead') then
      job.error = nil
    end
    if failure ~= null then redis.call('RPUSH', jobs.part('failures', id), failure) end
    if job.cancelling then
      status, result, job.cancelling = 'cancelled', null, nil
    elseif its_jobs[1] then
      batch.extend(new_jobs, its_jobs)
    end
    if status == 'scheduled' then
      job.status, job.owner = status, ''
    else
      jobs.finish(job, status)
    end
    if result == null then
      without_result[#without_result + 1] = id
    else
      results[#results + 1] = id
      results[#results + 1] = result
    end
    ended[#ended + 1] = id
  end
  batch.write('HDEL', jobs.RESULTS, without_result)
  batch.write('HSET', jobs.RESULTS, results)
  edges.settle_parents(ended)
  admission.insert(new_jobs)
  return #outcomes - #ended
end

local function next_due()
  local job, gate = indexes.lowest_score(indexes.SCHEDULED), indexes.lowest_score(limits.TIMERS)
  return job and gate and math.min(job, gate) or job or gate or null
end

return function(
  description, lease, number, hold, insert, drop, release, reports, steps, outcomes, claim
)
  if not workers.admit(number, description, lease) then
    return redis.error_reply('STALE this commit was overtaken by a later one')
  end
  admission.hold(hold)
  admission.insert(insert)
  if drop[1] then edges.settle_parents(removal.remove(held_here(drop))) end
  admission.release(held_here(release))
  store_reports(reports)
  store_steps(steps)
  local rejected = store_outcomes(outcomes)
  line.tidy()
  local claimed, more = {}, false
  if claim ~= null then claimed, more = claims.take(unpack(claim)) end
  local cancelling = redis.call('ZRANGE', indexes.cancelling(worker), 0, -1)
  local due = next_due()
  if more and (due == null or due > call.now) then due = call.now end
  return { json.encode({ cancelling, rejected, due }), claims.encode(claimed) }
end
