-- How a new job gets in: insertion, release and the merging of unique calls.

local null, NEVER = cjson.null, jobs.NEVER
local admission = {}

-- For each of these jobs' unique keys, the ids of the released jobs that hold it.
function admission.key_holders(list)
  jobs.flush()
  local holders, after_now = {}, string.format('(%.17g', call.now)
  for _, job in ipairs(list) do
    local key = job.unique_key
    if key and not holders[key] then
      holders[key] = redis.call('ZRANGEBYSCORE', indexes.holders(key), after_now, '+inf')
    end
  end
  return holders
end

-- Notes that a job which is about to be lined up holds its key, unless its window has ended.
function admission.add_holder(holders, job)
  if (job.unique_until or math.huge) > call.now then
    table.insert(holders[job.unique_key], job.id)
  end
end

local function can_be_replaced(original)
  return original.run == 0 and not indexes.FINISHED[original.status]
end

local function hand_over(job, original)
  jobs.edit(original)
  original.envelope, original.run_at, original.limit_key = job.envelope, job.run_at, job.limit_key
  original.large = job.large
  redis.call('HSET', jobs.PAYLOADS, original.id, redis.call('HGET', jobs.PAYLOADS, job.id))
  if original.status ~= 'held' then line.up(original) end
end

local function merge(keyed)
  local holders, duplicates, successors = admission.key_holders(keyed), {}, {}
  for _, job in ipairs(order.sort_jobs(keyed)) do
    local ids = order.sort(holders[job.unique_key])
    local original = #ids > 0 and jobs.get(ids[#ids])
    if original and (not job.debounce or can_be_replaced(original)) then
      if job.debounce then hand_over(job, original) end
      jobs.add_alias(job.id, original.id, job.token)
      duplicates[#duplicates + 1] = job
    else
      admission.add_holder(holders, job)
      if original then
        edges.add(job, original.id, false)
        successors[#successors + 1] = job
      end
    end
  end
  edges.settle_children(successors)
  edges.repoint(removal.remove(duplicates))
end

function admission.release(held)
  local keyed = {}
  for _, job in ipairs(held) do
    if job.unique_key and job.status == 'held' then keyed[#keyed + 1] = job end
  end
  if #keyed > 0 then merge(keyed) end
  for _, job in ipairs(held) do
    if job.status == 'held' and jobs.get(job.id) then line.up(job) end
  end
end

local function apply_rules(job, rules)
  local unique_key, unique_until, debounce, after, behind = unpack(rules)
  if unique_key ~= null and unique_key ~= '' then
    job.unique_key, job.debounce = unique_key, debounce or nil
    if unique_until > 0 and not debounce then job.unique_until = unique_until end
  end
  jobs.preload(after)
  for _, parent in ipairs(after) do edges.add(job, (jobs.resolve(parent)), true) end
  if behind ~= null then edges.add(job, (jobs.resolve(behind)), false) end
end

-- Each row is a `NewJob`. Returns the jobs that were not known.
function admission.hold(rows)
  if #rows == 0 then return rows end
  local is_vacant = jobs.vacancies(batch.column(rows, 1))
  local held, payloads, ruled, rules_of = {}, {}, {}, {}
  for i = 1, #rows do
    local id, task, queue, priority, payload, envelope, created_at, run_at, tag, token, limit_key,
      rules = unpack(rows[i])
    if is_vacant(id) then
      local job = {
        id = id, status = 'held', task = task, queue = queue, owner = call.worker,
        token = token ~= null and token or '', envelope = envelope ~= null and envelope or '',
        priority = priority, created_at = created_at, run_at = run_at,
        started_at = NEVER, finished_at = NEVER, run = 0, used = 0, edited = true,
      }
      if tag ~= null then job.tag = tag end
      if limit_key ~= '' then job.limit_key = limit_key end
      if rules ~= null then ruled[#ruled + 1], rules_of[job] = job, rules end
      jobs.create(job, payload)
      local count = #held + 1
      held[count] = job
      payloads[2 * count - 1] = id
      payloads[2 * count] = payload
    end
  end
  batch.write('HSET', jobs.PAYLOADS, payloads)
  for _, job in ipairs(ruled) do apply_rules(job, rules_of[job]) end
  edges.settle_children(ruled)
  return held
end

function admission.insert(rows)
  admission.release(admission.hold(rows))
end

return admission
