-- Runs the operation that was asked for, named as module.function, and tells the other workers.

local answer, sender = nil, ''
if call.operation == 'commit' then
  answer, sender = commit(unpack(call.arguments)), call.worker
else
  local modules = { control = control, reads = reads, records = records, workers = workers }
  local module, name = call.operation:match('(.+)%.(.+)')
  answer = json.encode(json.or_null(modules[module][name](unpack(call.arguments))))
end

if call.wake or indexes.left_work() then
  -- A user that may not publish must not fail a change that is made. Workers also poll.
  redis.pcall('PUBLISH', call.channel, sender)
end
return answer
