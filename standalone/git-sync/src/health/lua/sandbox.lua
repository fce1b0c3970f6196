-- Returns the globals of a health script. What is not listed here is out of its reach.
--
-- The hook that counts instructions does not see into C. So each function of Lua's library that can
-- run long without allocating is written again here, or on top of `search`, which counts its steps.
local has_open_libs, search, check_limits = ...

local function pick(library, ...)
  local picked = {}
  for _, name in ipairs({ ... }) do picked[name] = library[name] end
  return picked
end

local globals = pick(_G, "assert", "error", "ipairs", "next", "rawequal", "rawget", "rawset",
  "select", "tonumber", "tostring", "type")
globals._G, globals.unpack, globals.print = globals, table.unpack, function() end

-- A script may catch its own errors, but not the end of its time.
local function within_limits(...)
  check_limits()
  return ...
end

function globals.pcall(...) return within_limits(pcall(...)) end

-- Lua would run the handler inside the hook, where nothing is counted.
function globals.xpcall(body, handler)
  local function handled(ok, ...)
    if ok then return true, ... end
    return false, handler(...)
  end
  return handled(globals.pcall(body))
end

-- Nothing is counted in a finalizer either, or while the collector clears weak tables. gopher-lua
-- has neither. A table gets a copy of its metatable, since `__mode` could be set at any later time.
local original = {}

function globals.setmetatable(value, metatable)
  if type(metatable) ~= "table" then return setmetatable(value, metatable) end
  local copy = { [original] = metatable }
  for name, field in next, metatable do
    if name ~= "__gc" and name ~= "__mode" then copy[name] = field end
  end
  return setmetatable(value, copy)
end

function globals.getmetatable(value)
  local found = getmetatable(value)
  return type(found) == "table" and rawget(found, original) or found
end

local function less(a, b) return a < b end

-- Lua's own order differs from run to run, and a message would change with it.
function globals.pairs(map)
  if type(map) ~= "table" then error("pairs needs a table, not " .. type(map), 2) end
  local keys, at = {}, 0
  for key in next, map do keys[#keys + 1] = key end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return type(a) < type(b) end
    return (type(a) == "number" or type(a) == "string") and a < b
  end)
  return function()
    repeat at = at + 1 until keys[at] == nil or rawget(map, keys[at]) ~= nil
    if keys[at] ~= nil then return keys[at], rawget(map, keys[at]) end
  end
end

local tables = pick(table, "concat", "unpack")
tables.getn = rawlen

function tables.maxn(list)
  local highest = 0
  for key in next, list do
    if type(key) == "number" and key > highest then highest = key end
  end
  return highest
end

function tables.insert(list, ...)
  local at, value = ...
  if select("#", ...) < 2 then at, value = #list + 1, at end
  for index = #list, at, -1 do list[index + 1] = list[index] end
  list[at] = value
end

function tables.remove(list, at)
  local last = #list
  at = at or last
  if at < 1 or at > last then return nil end
  local removed = list[at]
  for index = at, last do list[index] = list[index + 1] end
  return removed
end

function tables.sort(list, before)
  before = before or less
  table.sort(list, function(a, b) return before(a, b) end)
end

local strings = pick(string, "byte", "char", "len", "lower", "reverse", "sub", "upper")

function strings.rep(text, times) return text == "" and "" or string.rep(text, times) end

function strings.find(text, pattern, from, is_plain)
  from = from or 1
  if from < 0 then from = string.len(text) + from + 1 end
  return search(text, pattern, math.max(from, 1) - 1, is_plain)
end

-- What a match yields: its captures, or else all of it.
local function yield(text, first, last, ...)
  if not first then return nil end
  if select("#", ...) == 0 then return string.sub(text, first, last) end
  return ...
end

function strings.match(text, pattern, from) return yield(text, strings.find(text, pattern, from)) end

-- Iterates over the matches, each as a list of what `find` returns.
local function matches(text, pattern)
  local from, is_anchored = 0, string.sub(pattern, 1, 1) == "^"
  return function()
    local found = from and { search(text, pattern, from, false) }
    if not (found and found[1]) then return nil end
    from = not is_anchored and math.max(found[1], found[2])
    return found
  end
end

function strings.gmatch(text, pattern)
  local following = matches(text, pattern)
  return function() return yield(text, table.unpack(following() or {})) end
end
strings.gfind = strings.gmatch

local function replacement(with, whole, ...)
  if type(with) == "function" then return with(...) or whole end
  if type(with) == "table" then return with[...] or whole end
  local captures = { [0] = whole, ... }
  return (strings.gsub(with, "%%(.)", function(sign) return captures[tonumber(sign)] or sign end))
end

function strings.gsub(text, pattern, with, most)
  local parts, done, count = {}, 0, 0
  for found in matches(text, pattern) do
    if most and count >= most then break end
    local whole = string.sub(text, found[1], found[2])
    parts[#parts + 1] = string.sub(text, done + 1, found[1] - 1)
    parts[#parts + 1] = replacement(with, whole, yield(text, table.unpack(found)))
    done, count = found[2], count + 1
  end
  return table.concat(parts) .. string.sub(text, done + 1), count
end

-- gopher-lua formats with Go's Sprintf, which has a verb for any value.
function strings.format(format, ...)
  return string.format(strings.gsub(format, "%%.", { ["%v"] = "%s" }), ...)
end

math.mod = math.fmod
local modules = { table = tables, os = pick(os, "date", "difftime", "time") }
globals.table = tables
if has_open_libs then
  modules.string, modules.math = strings, math
  globals.string, globals.math, globals.os = strings, math, modules.os
end
getmetatable("").__index = modules.string

function globals.require(name)
  return modules[name] or error("there is no module " .. tostring(name), 2)
end

return globals
