-- Prints what the base functions that isolates replace give or raise.
local cases = require "cases"
local try = cases.try

local function protected() return setmetatable({}, { __metatable = "mine" }) end
for _, name in ipairs { "getmetatable", "setmetatable", "next", "pairs", "rawget", "rawset" } do
  cases.try_arguments(_G[name], { 1, false, protected, function() return { 7 } end })
end
cases.note(pairs({}) == next, getmetatable("").__index == string, "10" + 1, "3" * "4")

local countdown = setmetatable({}, { __pairs = function()
  return function(_, left) return left > 1 and left - 1 or nil end, coroutine.yield("paused"), 4, "extra"
end })
local walk = coroutine.wrap(function() for left in pairs(countdown) do cases.note(left) end end)
cases.note(walk())
walk()

local function run(...)
  local chunk, problem = load(...)
  return problem or chunk()
end

local function reader(...)
  local pieces = { ... }
  return function() return table.remove(pieces, 1) end
end

try(run, "return 1 + 1")
try(run, "return +")
try(run, "error('here')", "=name")
try(run, "return x", "name", "t", { x = 5 })
try(run, "return x", "=name", "bt", nil)
try(run, "return #'" .. ("x"):rep(10000) .. "'")
try(run, reader("return ", 4, "2"))
try(run, reader("return 1", "", "+ 1"))
try(run, reader("return #'", ("x"):rep(10000), "'"))
try(run, reader("return", "+"))
try(run, function() error("from the reader", 0) end)
try(load, reader({}))
try(load, {})
try(load)

math.randomseed(42)
cases.note(math.random(1000), math.random(1000), math.randomseed(1, 2))
try(string.format, ("%s"):rep(12), 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, "a", "b")
try(math.max, 1, 2, 3, 4, 15, 6, 7, 8, 9, 10)
try(math.min, 3, 2, 4)
try(string.char, 97, 256)
try(string.pack, ">i2z", 258, "a")
try(utf8.char, 233, 8364)
try(os.date, "!%Y-%m-%d %H:%M", 86400)
try(os.date, "%Q")
cases.finish()
