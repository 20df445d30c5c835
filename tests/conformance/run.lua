-- run copies upvalues, shares no globals, passes errors on, and never hangs on a child that is gone.
-- luacheck: globals counter
local iso = require "isoport"
local base = 40
counter = 1
print(iso.run(function()
  iso.sleep(10)
  counter = 99
  return base + 2
end))
print("counter " .. counter)
local ok, e = pcall(iso.run, function() error("boom", 0) end)
if not ok then print("caught " .. e) end
if not pcall(iso.run, function() return iso.completer().future:await() end) then print("no result") end
