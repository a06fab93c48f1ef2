-- Concurrency and rate limits: which of a gate's jobs are READY, and which PARKED.

local now = call.now
local LIMITS, BUCKETS, BUCKETS_BY_END = call.key('limits'), call.key('rates'), call.key('rates:end')

-- TIMERS has the gates that hold jobs back for their rate, by the time at which it frees up.
local limits = { TIMERS = call.key('gates') }

local declared = {}

-- A task's concurrency, rate and period, or false.
function limits.of(task)
  if declared[task] == nil then
    local stored = redis.call('HGET', LIMITS, task)
    declared[task] = stored and cmsgpack.unpack(stored)
  end
  return declared[task]
end

function limits.set(task, limit)
  declared[task] = limit
  if limit then
    redis.call('HSET', LIMITS, task, cmsgpack.pack(limit))
  else
    redis.call('HDEL', LIMITS, task)
  end
end

-- Each is {number, claims, end}.
local function live_buckets(gate)
  local live, stored = {}, redis.call('HGET', BUCKETS, gate)
  for _, bucket in ipairs(stored and cmsgpack.unpack(stored) or {}) do
    if bucket[3] > now then live[#live + 1] = bucket end
  end
  return live
end

local function spend(gate, claims, period)
  local buckets, number = live_buckets(gate), math.floor(now * RATE_BUCKETS / period)
  local current
  for _, bucket in ipairs(buckets) do
    if bucket[1] == number then current = bucket end
  end
  if current then
    current[2], current[3] = current[2] + claims, math.max(current[3], now + period)
  else
    buckets[#buckets + 1] = { number, claims, now + period }
  end
  redis.call('HSET', BUCKETS, gate, cmsgpack.pack(buckets))
  redis.call('ZADD', BUCKETS_BY_END, 'GT', now + period, gate)
end

function limits.count_claims(claimed)
  local claims = {}
  for _, job in ipairs(claimed) do
    if job.limited and limits.of(job.task).rate then
      local gate = indexes.gate_of(job)
      claims[gate] = (claims[gate] or 0) + 1
    end
  end
  for gate, count in pairs(claims) do
    local task = indexes.unpair(gate)
    spend(gate, count, limits.of(task).period)
  end
end

function limits.prune()
  local spent = redis.call('ZRANGEBYSCORE', BUCKETS_BY_END, '-inf', now)
  batch.write('HDEL', BUCKETS, spent)
  batch.write('ZREM', BUCKETS_BY_END, spent)
end

-- How many more jobs a gate may start and, if its rate is what decides that, when it frees up.
local function room_at(gate, limit)
  local room, frees_at = LIMIT_WINDOW, nil
  if limit.concurrency then
    room = math.min(room, limit.concurrency - redis.call('ZCARD', indexes.gate('running', gate)))
  end
  if limit.rate then
    local left, first_end = limit.rate, nil
    for _, bucket in ipairs(live_buckets(gate)) do
      left, first_end = left - bucket[2], math.min(first_end or bucket[3], bucket[3])
    end
    if left <= room then room, frees_at = left, first_end end
  end
  return math.max(room, 0), frees_at
end

-- Adds to `misplaced` the jobs that are on the wrong side, and says whether any is held back.
local function survey_line(ready, parked, room, misplaced)
  local were_ready, losing = redis.call('ZRANGE', ready, 0, -1), {}
  local waiting = #were_ready + redis.call('ZCARD', parked)
  if waiting == #were_ready and waiting <= room then return false end
  for _, id in ipairs(were_ready) do losing[id] = true end
  for _, id in ipairs(order.first({ ready, parked }, room)) do
    if losing[id] then losing[id] = nil else misplaced[#misplaced + 1] = id end
  end
  for id in pairs(losing) do misplaced[#misplaced + 1] = id end
  return waiting > room
end

-- Surveys each of a gate's lines, and says when to look again if its rate holds jobs back.
local function survey_gate(gate, limit, queues, misplaced)
  local room, frees_at, timer
  for queue in pairs(queues) do
    local ready, parked = indexes.gate('ready', gate, queue), indexes.gate('parked', gate, queue)
    if redis.call('EXISTS', ready, parked) > 0 then
      if not room then room, frees_at = room_at(gate, limit) end
      if survey_line(ready, parked, room, misplaced) then timer = frees_at end
    end
  end
  return timer
end

local function queues_by_task()
  local queues = {}
  for _, lane in ipairs(batch.extend(indexes.lanes('ready'), indexes.lanes('parked'))) do
    queues[lane.task] = queues[lane.task] or {}
    queues[lane.task][lane.queue] = true
  end
  return queues
end

-- Chooses the READY jobs of each gate that has changed or is due, and says whether any job moved.
function limits.balance()
  jobs.flush()
  local gates = indexes.touched_gates
  for _, gate in ipairs(redis.call('ZRANGEBYSCORE', limits.TIMERS, '-inf', now)) do
    gates[gate] = indexes.unpair(gate)
  end
  if not next(gates) then return false end
  local queues, misplaced, untimed = queues_by_task(), {}, {}
  for gate, task in pairs(gates) do
    local timer = limits.of(task) and survey_gate(gate, limits.of(task), queues[task] or {}, misplaced)
    if not timer then
      untimed[#untimed + 1] = gate
    elseif redis.call('ZADD', limits.TIMERS, 'CH', timer, gate) == 1 then
      call.wake = true
    end
  end
  batch.write('ZREM', limits.TIMERS, untimed)
  for _, job in ipairs(jobs.all(misplaced)) do
    jobs.edit(job)
    job.status = job.status == 'ready' and 'parked' or 'ready'
  end
  jobs.flush()
  indexes.touched_gates = {}
  return #misplaced > 0
end

return limits
