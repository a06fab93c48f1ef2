-- JSON for answers. cjson rounds numbers to 14 digits, which a timestamp does not survive.

local null = cjson.null
local json = {}

function json.or_nil(value)
  if value ~= null then return value end
end

function json.or_null(value)
  return value or null
end

-- Every table is a list.
function json.encode(value)
  if type(value) == 'table' then
    local items = {}
    for i, item in ipairs(value) do items[i] = json.encode(item) end
    return '[' .. table.concat(items, ',') .. ']'
  elseif type(value) == 'number' then
    return (string.format('%.17g', value):gsub('inf', 'Infinity'))
  end
  return cjson.encode(value)
end

return json
