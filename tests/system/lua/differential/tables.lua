-- Prints what the functions of `table` give, raise and leave behind, for generated lists and ranges.
local cases = require "cases"
local pick, random, try = cases.pick, cases.random, cases.try

local function new_list(longest)
  local list = {}
  for index = 1, random(0, longest) do list[index] = random(1, 9) end
  return list
end

local function proxy_for(list)
  return setmetatable({}, { __index = list, __newindex = list, __len = function() return #list end })
end

local function place()
  return random(1, 8) > 1 and random(-1, 8) or nil
end

local function descending(left, right) return left > right end
local function by_third(left, right) return left // 3 < right // 3 end
local function inconsistent(left, right) return left <= right end

-- Lua 5.4.4 blames the list for a bad position; later releases, and isolates, blame the position.
local function remove(...)
  local ok, result = pcall(table.remove, ...)
  if ok then return result end
  error(result:gsub("#1 (.*position)", "#2 %1"), 0)
end

local actions = {
  function(list) try(table.insert, list, 0) end,
  function(list) try(table.insert, list, place(), 0) end,
  function(list) try(remove, list, place()) end,
  function(list) try(table.move, list, place(), place(), place()) end,
  function(list) try(table.move, list, place(), place(), place(), new_list(6)) end,
  function(list) try(table.concat, list, pick({ "", ", " }), place(), place()) end,
  function(list) try(table.unpack, list, place(), place()) end,
}

for _ = 1, cases.count(...) do
  local list = new_list(6)
  cases.note(list)
  pick(actions)(random(1, 3) == 1 and proxy_for(list) or list)
  cases.note(list)

  list = new_list(30)
  try(table.sort, random(1, 3) == 1 and proxy_for(list) or list,
    pick({ descending, by_third, inconsistent, false }) or nil)
  cases.note(list)
end

-- Long lists in orders that are hard on quicksort.
for _, element in ipairs {
  function(index) return index end,
  function(index) return -index end,
  function(index) return math.min(index, 3000 - index) end,
  function(index) return index % 2 end,
  function() return tostring(random(1, 1000)) end,
} do
  local list = {}
  for index = 1, 3000 do list[index] = element(index) end
  table.sort(list)
  cases.note(table.concat(list, " "))
end

local most, least = math.maxinteger, math.mininteger
try(table.move, {}, least, most, 1)
try(table.move, {}, 1, 2, most)
try(table.move, { [most] = "a" }, most - 1, most, 1)
try(table.concat, { [most] = "a", [most - 1] = "b" }, "", most - 1, most)
try(table.unpack, {}, least, most)
try(table.unpack, {}, 1, 1e7)
try(table.unpack, { [most] = "a" }, most - 1, most)
try(table.sort, { 1, "a", 2 })
try(table.sort, setmetatable({}, { __len = function() return most end }))
for _, target in ipairs { table.concat, table.insert, remove, table.sort, table.unpack } do
  cases.try_arguments(target, { "a", 1, 2.5, false, function() return { "b", "a" } end })
end
cases.finish()
