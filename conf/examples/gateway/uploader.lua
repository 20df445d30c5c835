-- Sends each job of the queue "uplink" upstream. A job is done only when its id has come back.
local iso = require "isoport"
local net = require "isoport.net"

local settings = ...
local link

local function send(id, name, reading)
  link = link or net.connect(settings.address, settings.timeout_ms)
  link:write(iso.json.encode({ id = id, name = name, reading = reading }) .. "\n", settings.timeout_ms)
  assert(link:read_line(settings.timeout_ms) == tostring(id), "the reading was not acknowledged")
end

iso.register("uplink", iso.port(function(reading)
  local ok, problem = pcall(send, iso.job(), iso.addressed(), reading)
  if ok then return end
  if link then link:close() end
  link = nil
  error(problem, 0) -- the queue tries again, and holds back the later readings
end), "pool")
