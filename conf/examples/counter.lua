-- A counter that any process can call:
--   isoport spawn counter.lua      (or: isoport spawn counter.lua 100, to start from 100)
--   isoport call counter 5
local iso = require "isoport"

local total = ... or 0

local port = iso.port(function(step)
  total = total + step
  return total -- the reply, if the message was a call
end)

iso.register("counter", port)
