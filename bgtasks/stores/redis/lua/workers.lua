-- Workers: their leases on the server's clock, and what becomes of their jobs when they go.

local DESCRIPTIONS, LEASES = call.key('workers'), call.key('workers:leases')
local COMMITS, LINGERING = call.key('workers:commits'), call.key('workers:lingering')

local workers = {}

local function server_time()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

function workers.renew(description, lease)
  redis.call('ZADD', LEASES, server_time() + lease, call.worker)
  if redis.call('HSETNX', DESCRIPTIONS, call.worker, description) == 1 then
    -- The worker may be new to the server because the server has lost everything.
    redis.call('SET', call.key('format'), FORMAT, 'NX')
  end
end

-- Says whether a commit is in order. Its worker is then on record, so its jobs can be recovered.
function workers.admit(number, description, lease)
  if number < (tonumber(redis.call('HGET', COMMITS, call.worker)) or number) then return false end
  redis.call('HSET', COMMITS, call.worker, number)
  if redis.call('HEXISTS', DESCRIPTIONS, call.worker) == 0 then
    workers.renew(description, lease)
  end
  return true
end

function workers.expire()
  redis.call('ZADD', LEASES, 'XX', 0, call.worker)
end

function workers.alive()
  local ids = redis.call('ZRANGEBYSCORE', LEASES, server_time(), '+inf')
  return batch.read('HMGET', DESCRIPTIONS, order.sort(ids))
end

-- Owned jobs are few and seldom asked for, so claims are spared an index of them by worker.
local function jobs_of(worker, status)
  local owned = {}
  for _, lane in ipairs(indexes.lanes(status)) do
    for _, job in ipairs(jobs.all(redis.call('ZRANGE', lane[status], 0, -1))) do
      if job.owner == worker then owned[#owned + 1] = job end
    end
  end
  return owned
end

function workers.owned()
  local rows = batch.extend(jobs_of(call.worker, 'held'), jobs_of(call.worker, 'running'))
  for i, job in ipairs(rows) do rows[i] = { job.id, job.status, job.run, job.used } end
  return rows
end

local function interrupt(job, suspect_after)
  jobs.edit(job)
  if job.cancelling then jobs.finish(job, 'cancelled') else job.status = 'scheduled' end
  job.owner, job.cancelling, job.run_at = '', nil, math.min(job.run_at, call.now)
  if suspect_after then
    job.crashes = (job.crashes or 0) + 1
    if job.crashes >= suspect_after then job.suspect = true end
  end
end

-- Takes back a worker's jobs and counts them. With no `suspect_after`, it counts no crash.
local function retire(worker, suspect_after)
  local held, running = jobs_of(worker, 'held'), jobs_of(worker, 'running')
  for _, job in ipairs(running) do interrupt(job, suspect_after) end
  edges.settle_parents(batch.column(running, 'id'))
  admission.release(held)
  line.tidy()
  redis.call('HDEL', DESCRIPTIONS, worker)
  redis.call('HDEL', COMMITS, worker)
  redis.call('ZREM', LEASES, worker)
  redis.call('SREM', LINGERING, worker)
  return #held + #running
end

function workers.leave(lingering)
  if not lingering then
    retire(call.worker)
  elseif redis.call('HEXISTS', DESCRIPTIONS, call.worker) == 1 then
    redis.call('SADD', LINGERING, call.worker)
  end
end

function workers.recover(suspect_after, expired_by)
  local count = 0
  for _, worker in ipairs(order.sort(redis.call('ZRANGEBYSCORE', LEASES, '-inf', expired_by))) do
    if worker ~= call.worker then
      local crashed = redis.call('SISMEMBER', LINGERING, worker) == 0
      count = count + retire(worker, crashed and suspect_after)
    end
  end
  return count
end

return workers
