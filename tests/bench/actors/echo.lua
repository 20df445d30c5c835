-- Answers each call with its message, under the name that the C programs call.
local iso = require "isoport"
iso.register("bench.server", iso.port(function(message) return message end))
print("ready")
