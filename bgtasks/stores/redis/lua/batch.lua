-- One command for many jobs: a call into Redis costs far more than one more argument does.

-- Lua unpacks at most 8,000 values. The number is even, so that pairs stay together.
local MOST_ARGUMENTS = 4000

local batch = {}

function batch.write(command, key, arguments)
  local count = #arguments
  for first = 1, count, MOST_ARGUMENTS do
    redis.call(command, key, unpack(arguments, first, math.min(first + MOST_ARGUMENTS - 1, count)))
  end
end

-- For a command that answers once for each argument.
function batch.read(command, key, arguments)
  local count, answers = #arguments, {}
  for first = 1, count, MOST_ARGUMENTS do
    local last = math.min(first + MOST_ARGUMENTS - 1, count)
    local part = redis.call(command, key, unpack(arguments, first, last))
    if count <= MOST_ARGUMENTS then return part end
    for i = first, last do answers[i] = part[i - first + 1] end
  end
  return answers
end

function batch.column(rows, field)
  local values = {}
  for i = 1, #rows do values[i] = rows[i][field] end
  return values
end

function batch.extend(list, more)
  local count = #list
  for i = 1, #more do list[count + i] = more[i] end
  return list
end

-- Walks a flat list of names and values, as HGETALL answers.
function batch.in_twos(list)
  local i = -1
  return function()
    i = i + 2
    return list[i], list[i + 1]
  end
end

return batch
