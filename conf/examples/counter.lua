-- A counter that any process can call:
--   isoport spawn counter.lua      (or: isoport spawn counter.lua 100, to start from 100)
--   isoport call counter 5
local iso = require "isoport"

local total = ... or 0

local port = iso.port(function(step)
  total = total + step
  return total -- the reply, if the message was a call
end)

if not iso.register("counter", port) then
  error('the name "counter" is taken; `isoport names` shows by whom', 0)
end
