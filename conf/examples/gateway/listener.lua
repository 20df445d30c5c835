-- Takes lines such as "boiler 71.5 C" from devices, and publishes each as the value of "readings.SENSOR".
local iso = require "isoport"
local net = require "isoport.net"

local settings = ...
local LONGEST_LINE, LONGEST_NAME, COLDEST, HOTTEST = 256, 64, -273.15, 10000

-- The unit marks the end, so a last line needs no newline, and one cut off at "boiler 7" is not believed.
local function submit(line)
  if not line:find("%S") then return nil end
  local sensor, number, unit = line:gsub("^\u{feff}", ""):match("^%s*(%S+)%s+([-+]?[%d.]+)%s*(%S+)%s*$")
  if unit ~= "C" and unit ~= "°C" then return 'expected a line such as "boiler 71.5 C"' end
  local celsius = tonumber(number)
  if #sensor > LONGEST_NAME or not utf8.len(sensor) then
    return ("a name is at most %d bytes of UTF-8"):format(LONGEST_NAME)
  elseif not celsius or celsius < COLDEST or celsius > HOTTEST then
    return ("a temperature is a number from %g to %g"):format(COLDEST, HOTTEST)
  end
  return iso.call("listener", { name = "readings." .. sensor, celsius = celsius }, math.huge)
end

-- Runs in an isolate of its own for each connection.
local function serve(connection)
  local peer <close> = connection
  local number, too_long = 1, false
  while true do
    local ok, line = pcall(peer.read_line, peer, settings.idle_ms, LONGEST_LINE)
    if ok and line then
      local problem = too_long and ("longer than %d bytes"):format(LONGEST_LINE) or submit(line)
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
local known, count = iso.retained("readings.*"), 0
for _ in pairs(known) do count = count + 1 end

-- All readings pass through here, so that devices cannot fill the disk with the values of made-up sensors.
iso.register("listener", iso.port(function(request)
  local name, reading = request.name, { celsius = request.celsius, time_ms = math.floor(iso.time()) }
  if not known[name] and count >= settings.max_sensors then return "too many sensors" end
  local ok, refusal = pcall(iso.publish, name, reading, { retain = true })
  if not ok and refusal.code == "invalid" then return "a name has no space, control character, @ or *" end
  if not known[name] then known[name], count = true, count + 1 end -- retained even if the queue has refused
  if not ok then return refusal.message end
end))

while true do
  local peer <close> = server:accept() -- closed here only if no isolate takes it
  local options = { name = "device-" .. peer.remote_address, memory = "1MiB", grants = {} }
  local ok, problem = pcall(iso.spawn, serve, peer, options)
  if not ok then print("turned a device away:", problem) end
end
