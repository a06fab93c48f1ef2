-- The sorted sets that lead to jobs. Which ones hold a job follows from its record alone.
--
-- A lane is the jobs of one task in one queue. A gate is the jobs of one task with one limit key.

local prefix, now = call.prefix, call.now
local NOW = string.format('%.17g', now)

local indexes = {
  FINISHED = { succeeded = true, dead = true, cancelled = true },
  SCHEDULED = prefix .. 'scheduled',
  -- The gates whose jobs have changed since they were last balanced, each with its task.
  touched_gates = {},
}
local FINISHED = indexes.FINISHED
local GATED = { parked = true, ready = true, running = true }

-- Two names in one, whatever characters they hold. Few come first, and Lua is slow to print a length.
local heads = {}
function indexes.pair(first, second)
  heads[first] = heads[first] or #first .. ':' .. first .. ':'
  return heads[first] .. second
end

function indexes.unpair(name)
  local length, rest = name:match('^(%d+):(.*)$')
  return rest:sub(1, length), rest:sub(length + 2)
end

function indexes.gate_of(job)
  return indexes.pair(job.task, job.limit_key or '')
end

-- Running jobs count against their limit in every queue, so their set names none.
function indexes.gate(status, gate, queue)
  if status == 'running' then queue = '' end
  return prefix .. 'gate:' .. status .. ':' .. indexes.pair(queue, gate)
end

function indexes.by_age(status, task)
  return prefix .. 'age:' .. status .. ':' .. task
end

function indexes.tagged(tag, status, lane)
  return prefix .. 'tag:' .. status .. ':' .. indexes.pair(tag, lane.name)
end

function indexes.holders(unique_key)
  return prefix .. 'unique:' .. unique_key
end

function indexes.cancelling(worker)
  return prefix .. 'cancelling:' .. worker
end

-- `lane[status]` is the key of its jobs by id; `lane.line` and `lane.suspects` are the keys of its
-- READY jobs in the order of claiming.
local lanes, lane_of_key = {}, {}
local Lane = {
  __index = function(lane, part)
    local key = prefix .. 'lane:' .. part .. ':' .. lane.name
    lane[part] = key
    if part ~= 'line' and part ~= 'suspects' then lane_of_key[key] = { part, lane.name } end
    return key
  end,
}

local function lane_for(queue, task)
  lanes[queue] = lanes[queue] or {}
  local lane = lanes[queue][task]
  if not lane then
    lane = setmetatable({ queue = queue, task = task, name = indexes.pair(queue, task) }, Lane)
    lanes[queue][task] = lane
  end
  return lane
end

-- The lanes that have jobs with a status.
function indexes.lanes(status)
  local found = redis.call('SMEMBERS', prefix .. 'lanes:' .. status)
  for i, name in ipairs(found) do found[i] = lane_for(indexes.unpair(name)) end
  return found
end

-- Scores are text where they can be, because Redis is slow to print a number.
local function each_entry(job, visit)
  local id, status, lane = job.id, job.status, lane_for(job.queue, job.task)
  local rank = job.priority == 0 and '0' or -job.priority
  visit(lane[status], id, '0')
  if status == 'ready' then
    visit(job.suspect and lane.suspects or lane.line, id, rank)
  elseif status == 'scheduled' then
    visit(indexes.SCHEDULED, id, job.run_at)
  elseif FINISHED[status] then
    local age = math.max(job.finished_at, job.unique_until or 0)
    visit(indexes.by_age(status, job.task), id, age == now and NOW or age)
  end
  if job.tag then visit(indexes.tagged(job.tag, status, lane), id, '0') end
  if job.cancelling then visit(indexes.cancelling(job.owner), id, '0') end
  if job.unique_key and status ~= 'held' and (job.unique_until or not FINISHED[status]) then
    visit(indexes.holders(job.unique_key), id, job.unique_until or '+inf')
  end
  if job.limited and GATED[status] then
    local gate = indexes.gate_of(job)
    visit(indexes.gate(status, gate, job.queue), id, rank)
    indexes.touched_gates[gate] = job.task
  end
end

local removals, additions, fed = {}, {}, {}

local function remove(key, id)
  local ids = removals[key]
  if ids then ids[#ids + 1] = id else removals[key] = { id } end
end

local function add(key, id, score)
  local entries = additions[key]
  if entries then
    local count = #entries
    entries[count + 1] = score
    entries[count + 2] = id
  else
    additions[key] = { score, id }
  end
end

function indexes.remove(job)
  each_entry(job, remove)
end

function indexes.add(job)
  each_entry(job, add)
end

function indexes.flush()
  for key, ids in pairs(removals) do
    batch.write('ZREM', key, ids)
    local lane = lane_of_key[key]
    if lane and not additions[key] and redis.call('EXISTS', key) == 0 then
      redis.call('SREM', prefix .. 'lanes:' .. lane[1], lane[2])
    end
  end
  for key, entries in pairs(additions) do
    batch.write('ZADD', key, entries)
    local lane = lane_of_key[key]
    if lane then
      redis.call('SADD', prefix .. 'lanes:' .. lane[1], lane[2])
      if lane[1] == 'ready' or lane[1] == 'scheduled' then fed[key] = true end
    end
  end
  removals, additions = {}, {}
end

-- Whether this call has added work that it did not take itself.
function indexes.left_work()
  for key in pairs(fed) do
    if redis.call('EXISTS', key) == 1 then return true end
  end
  return false
end

function indexes.lowest_score(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

return indexes
