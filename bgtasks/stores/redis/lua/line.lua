-- Lining up: where a job goes when no worker owns it and it is not finished.

-- Many jobs that fall due together are lined up over several calls, to keep each one short.
local DUE_PER_CALL = 5000

local now, edit, limit_of = call.now, jobs.edit, limits.of
local line = {}

function line.up(job)
  edit(job)
  job.owner = ''
  if job.edges and not job.orphan then
    job.status = 'waiting'
  elseif job.run_at > now and not job.orphan then
    job.status = 'scheduled'
  elseif limit_of(job.task) then
    job.status, job.limited = 'parked', true
  else
    job.status = 'ready'
    if job.limited then job.limited = nil end
  end
end

function line.stop_waiting(job)
  if job.status == 'waiting' and (job.orphan or not job.edges) then
    line.up(job)
    job.run_at = math.max(job.run_at, now)
  end
end

-- Does what a change has left to do: lines up the jobs that are due, and balances limits.
function line.tidy()
  jobs.flush()
  local due = redis.call('ZRANGEBYSCORE', indexes.SCHEDULED, '-inf', now, 'LIMIT', 0, DUE_PER_CALL)
  for _, job in ipairs(jobs.all(due)) do line.up(job) end
  limits.balance()
end

return line
