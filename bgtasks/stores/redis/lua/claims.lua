-- Handing READY jobs to a worker.

local claims = { PAUSED = call.key('paused') }

-- The queues that have work for these tasks, by name, and the lanes of each that have it.
local function open_lanes(tasks)
  local known, queues, lanes = {}, {}, {}
  for _, task in ipairs(tasks) do known[task] = true end
  for _, lane in ipairs(indexes.lanes('ready')) do
    if known[lane.task] then
      if not lanes[lane.queue] then queues[#queues + 1], lanes[lane.queue] = lane.queue, {} end
      table.insert(lanes[lane.queue], lane)
    end
  end
  return order.sort(queues), lanes
end

-- Returns the jobs that it started, and whether that has made others READY.
function claims.take(tasks, slots, other_slots, take_suspect)
  local claimed, more = {}, false
  local queues, lanes = open_lanes(tasks)
  for _, queue in ipairs(queues) do
    local room = slots[queue] or other_slots
    if room > 0 and redis.call('SISMEMBER', claims.PAUSED, queue) == 0 then
      local ids = take_suspect and order.first(batch.column(lanes[queue], 'suspects'), 1) or {}
      take_suspect = take_suspect and #ids == 0
      batch.extend(ids, order.first(batch.column(lanes[queue], 'line'), room - #ids))
      local started = jobs.all(ids)
      for _, job in ipairs(started) do
        jobs.edit(job)
        job.status, job.owner, job.started_at = 'running', call.worker, call.now
        job.run = job.run + 1
        if job.progress then job.progress = nil end
      end
      limits.count_claims(started)
      more = limits.balance() or more
      batch.extend(claimed, started)
    end
  end
  return claimed, more
end

-- Claimed jobs as two strings, which is much quicker than JSON on both sides: their texts with a
-- NUL between each, and their numbers packed.
function claims.encode(claimed)
  local wanted = {}
  -- No job has the empty id, so asking for it leaves a gap in a large payload's place.
  for i, job in ipairs(claimed) do wanted[i] = job.large and '' or job.id end
  local payloads = batch.read('HMGET', jobs.PAYLOADS, wanted)
  local texts, numbers = {}, {}
  for i, job in ipairs(claimed) do
    local at = 5 * (i - 1)
    texts[at + 1] = job.id
    texts[at + 2] = job.task
    texts[at + 3] = job.queue
    texts[at + 4] = payloads[i] or ''
    texts[at + 5] = job.envelope
    numbers[i] = struct.pack(
      '<I4I4I4Bd', job.run, job.used, job.crashes or 0, job.orphan and 1 or 0, job.run_at
    )
  end
  return table.concat(texts, '\0'), table.concat(numbers)
end

return claims
