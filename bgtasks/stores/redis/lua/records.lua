-- The records that stand beside the jobs: the format, schedules and tallies.

local SCHEDULES, DUE = call.key('schedules'), call.key('schedules:due')
local PERIODS = call.key('tallies')

local records = {}

function records.format()
  return json.or_null(redis.call('GET', call.key('format')))
end

function records.create()
  redis.call('SET', call.key('format'), FORMAT, 'NX')
  return records.format()
end

local function put_schedule(id, row)
  redis.call('ZREM', DUE, id)
  if not row then return redis.call('HDEL', SCHEDULES, id) end
  redis.call('HSET', SCHEDULES, id, json.encode(row))
  if json.or_nil(row[3]) then redis.call('ZADD', DUE, row[3], id) end
end

function records.swap_schedules(swaps)
  local applied, new_jobs = {}, {}
  for i, swap in ipairs(swaps) do
    local id, expected, row, its_jobs = unpack(swap)
    local stored = redis.call('HGET', SCHEDULES, id)
    applied[i] = expected == json.or_null(stored and cjson.decode(stored)[2])
    if applied[i] then
      put_schedule(id, json.or_nil(row))
      batch.extend(new_jobs, its_jobs)
    end
  end
  admission.insert(new_jobs)
  line.tidy()
  return applied
end

-- Each as JSON text.
function records.schedules(id, due_by)
  if json.or_nil(id) then return { redis.call('HGET', SCHEDULES, id) or nil } end
  if not json.or_nil(due_by) then return redis.call('HVALS', SCHEDULES) end
  return batch.read('HMGET', SCHEDULES, redis.call('ZRANGEBYSCORE', DUE, '-inf', due_by))
end

local function tallies_of(period)
  return PERIODS .. ':' .. period
end

function records.add_tallies(tallies, forget_before)
  for _, tally in ipairs(tallies) do
    local period, name, amount = unpack(tally)
    local key = tallies_of(period)
    redis.call('HSET', key, name, (redis.call('HGET', key, name) or 0) + amount)
    redis.call('ZADD', PERIODS, period, period)
  end
  local old = redis.call('ZRANGEBYSCORE', PERIODS, '(0', '(' .. forget_before)
  for _, period in ipairs(old) do redis.call('UNLINK', tallies_of(period)) end
  batch.write('ZREM', PERIODS, old)
end

-- Each period, with a flat list of its names and amounts.
function records.tallies(first, last)
  local periods = redis.call('ZRANGEBYSCORE', PERIODS, first, last)
  for i, period in ipairs(periods) do
    periods[i] = { tonumber(period), redis.call('HGETALL', tallies_of(period)) }
  end
  return periods
end

return records
