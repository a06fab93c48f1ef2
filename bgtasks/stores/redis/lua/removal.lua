-- Deleting jobs, with all that belongs to them.

local removal = {}

-- Returns their ids.
function removal.remove(list)
  local ids = batch.column(list, 'id')
  local any_aliases = redis.call('EXISTS', jobs.ALIASES) == 1
  for _, job in ipairs(list) do
    local id = job.id
    if job.edges then edges.remove_all(job) end
    if any_aliases then
      local duplicates = jobs.part('duplicates', id)
      batch.write('HDEL', jobs.ALIASES, redis.call('SMEMBERS', duplicates))
      redis.call('UNLINK', duplicates)
    end
    redis.call(
      'UNLINK', jobs.part('failures', id), jobs.part('steps', id), jobs.part('step-names', id)
    )
  end
  batch.write('HDEL', jobs.PAYLOADS, ids)
  batch.write('HDEL', jobs.RESULTS, ids)
  jobs.forget(list)
  return ids
end

return removal
