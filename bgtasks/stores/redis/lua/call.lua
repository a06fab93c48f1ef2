-- What the script was asked to do.

local request = cjson.decode(ARGV[4])

local call = {
  operation = ARGV[1],
  prefix = ARGV[2],
  channel = ARGV[3],
  now = request[1],
  worker = request[2],
  arguments = request[3],
  -- Set by any change that other workers should hear of.
  wake = false,
}

function call.key(name)
  return call.prefix .. name
end

return call
