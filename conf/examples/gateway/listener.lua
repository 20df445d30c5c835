-- Gives each device's connection an isolate, which posts its lines to the topic "readings".
local iso = require "isoport"
local net = require "isoport.net"
local readings = require "readings"

local settings = ...
local LONGEST_LINE = 256

---@param line string
---@return string? problem
local function publish(line)
  if not line:find("%S") then return nil end
  local reading, problem = readings.parse(line)
  if reading and not iso.send("readings", reading) then return "nobody takes readings now; send it again" end
  return problem
end

local function serve(connection)
  local peer <close> = connection
  local number, too_long = 1, false
  while true do
    local ok, line = pcall(peer.read_line, peer, settings.idle_ms, LONGEST_LINE)
    if ok and line then
      local problem = too_long and ("longer than %d bytes"):format(LONGEST_LINE) or publish(line)
      -- No waiting and no error: a device that never reads, or has gone, still has its other lines counted.
      if problem then pcall(peer.write, peer, ("error: line %d: %s\n"):format(number, problem), 0) end
      number, too_long = number + 1, false
    elseif not ok and line.code == "too_large" then
      peer:read(LONGEST_LINE) -- drops the line, a piece at a time
      too_long = true
    else
      return -- the device has finished, gone or fallen silent
    end
  end
end

local server = net.listen(settings.address)
while true do
  local peer <close> = server:accept() -- closed here only if no isolate takes it
  local options = { name = "device-" .. peer.remote_address, memory = "1MiB", grants = {} }
  local ok, problem = pcall(iso.spawn, serve, peer, options)
  if not ok then print("turned a device away:", problem) end
end
