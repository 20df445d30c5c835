-- Echoes lines, with an isolate for each connection. The message is the address.
local iso = require "isoport"
local net = require "isoport.net"

local function serve(peer)
  for line in peer:lines() do peer:write(line .. "\n") end
  peer:close()
end

local server = net.listen((...))
print("ready")
while true do iso.spawn(serve, server:accept()) end
