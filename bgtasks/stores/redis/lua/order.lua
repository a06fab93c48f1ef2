-- Ids in bytewise order, and several sorted sets read as one.

local order = {}

local function natively(a, b)
  return a < b
end

local function byte_by_byte(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = a:byte(i), b:byte(i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

-- Lua compares strings in the server's locale, and only the C locale puts capitals first.
local precedes = 'B' < 'a' and natively or byte_by_byte

function order.sort(names)
  table.sort(names, precedes)
  return names
end

function order.sort_jobs(list)
  table.sort(list, function(a, b) return precedes(a.id, b.id) end)
  return list
end

local function advance(cursor, command)
  cursor.at = cursor.at + 2
  if cursor.at > #cursor.page and cursor.more then
    local last = cursor.rank + cursor.size - 1
    cursor.page = redis.call(command, cursor.key, cursor.rank, last, 'WITHSCORES')
    cursor.more = #cursor.page == 2 * cursor.size
    cursor.at, cursor.rank, cursor.size = 1, last + 1, 2 * cursor.size
  end
  cursor.id, cursor.score = cursor.page[cursor.at], tonumber(cursor.page[cursor.at + 1])
end

-- Iterates over (id, score) by score and then id, reading little more than the caller takes.
-- `expected` is about how many that will be. `skip(key)` is how many of a set to pass over.
function order.merged(keys, expected, descending, skip)
  local command, cursors = descending and 'ZREVRANGE' or 'ZRANGE', {}
  for _, key in ipairs(keys) do
    local cursor = {
      key = key, rank = skip and skip(key) or 0, size = math.floor(expected / #keys) + 2,
      page = {}, at = 1, more = true,
    }
    advance(cursor, command)
    if cursor.id then cursors[#cursors + 1] = cursor end
  end
  return function()
    local best, place = cursors[1], 1
    if not best then return nil end
    for i = 2, #cursors do
      local other = cursors[i]
      local lower = other.score < best.score
        or (other.score == best.score and precedes(other.id, best.id))
      if lower == not descending then best, place = other, i end
    end
    local id, score = best.id, best.score
    advance(best, command)
    if not best.id then table.remove(cursors, place) end
    return id, score
  end
end

-- The first `limit` ids of `merged`.
function order.first(keys, limit, descending, skip)
  if limit <= 0 then return {} end
  if #keys == 1 and not (descending or skip) then
    return redis.call('ZRANGE', keys[1], 0, limit - 1)
  end
  local ids = {}
  for id in order.merged(keys, limit, descending, skip) do
    ids[#ids + 1] = id
    if #ids == limit then break end
  end
  return ids
end

return order
