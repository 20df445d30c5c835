-- The service that services/client_isoport.c calls, in Lua.
local iso = require "isoport"
local body = string.rep("0123456789", 6):sub(1, 56)

local function put(params) return params.id end

local function posts(params)
  for number = 1, params.count do iso.send("bench.client", { body, number }) end
end

local function parts(params)
  for number = 1, params.count do iso.emit({ body, number }) end
end

iso.register("bench.untyped", iso.port(put))
iso.serve("bench.service", {
  methods = {
    put = { params = { id = "integer", op = "string", body = "string" }, handler = put },
    posts = { params = { count = "integer" }, handler = posts },
    parts = { params = { count = "integer" }, streams = true, handler = parts },
  },
})
print("ready")
