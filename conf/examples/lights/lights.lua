-- The lights of a house, as a service in Lua. The other files in this folder are the same service.
--   isoport spawn lights.lua
--   isoport describe lights
--   isoport call lights set '{"room": "hall", "level": 40}'
local iso = require "isoport"

local levels = { hall = 0, kitchen = 0 }
local streams, parts = 0, 0

local function check_room(room)
  if not levels[room] then iso.fail("NoSuchRoom", "there is no room " .. room) end
end

local methods = {}

methods.set = {
  description = "Dims one room",
  params = { room = "string", level = "integer?" },
  returns = "integer",
  errors = { "NoSuchRoom", "BadLevel" },
  handler = function(p)
    check_room(p.room)
    local level = p.level or 100
    if level < 0 or level > 100 then iso.fail("BadLevel", "a level is from 0 to 100") end
    levels[p.room] = level
    return level
  end,
}

methods.get = {
  description = "Gives one room's level",
  params = { room = "string" },
  returns = "integer",
  errors = { "NoSuchRoom" },
  handler = function(p)
    check_room(p.room)
    return levels[p.room]
  end,
}

methods.preview = {
  description = "Gives a scene back as the service understands it",
  params = {
    name = "string", on = "boolean?", warmth = "number?", icon = "bytes?", rooms = "array?", levels = "map?",
    owner = "port?", sound = "descriptor?", note = "any?",
  },
  returns = "map",
  handler = function(p) return p end,
}

methods.count = {
  description = "Counts from 1",
  params = { to = "integer" },
  streams = true,
  handler = function(p)
    streams = streams + 1
    -- This runs however the handler ends. iso.emit raises an error once the call is cancelled.
    local _ <close> = setmetatable({}, { __close = function() streams = streams - 1 end })
    for number = 1, p.to do
      iso.emit(number)
      parts = parts + 1
    end
  end,
}

methods.statistics = {
  description = "Says how many streams are open, and how many parts they have all sent",
  returns = "map",
  handler = function() return { streams = streams, parts = parts } end,
}

methods.keep_on = {
  description = "Posts true to a lamp, and false once the call is cancelled",
  params = { lamp = "port" },
  streams = true, -- so that the call has no timeout
  handler = function(p)
    iso.send(p.lamp, true)
    while not iso.is_cancelled() do iso.sleep(50) end
    iso.send(p.lamp, false)
  end,
}

methods.whoami = {
  description = "Gives the caller's uid, gid and groups",
  returns = "map",
  handler = function() return iso.caller() end,
}

iso.serve("lights", { description = "The lights of the house", methods = methods })
