-- Keeps each sensor's statistics as the value of "statistics.SENSOR", which the daemon saves.
local iso = require "isoport"

local function add(reading)
  if iso.is_retained() then return end -- only a new reading counts
  if iso.missed() > 0 then print(("fell behind, and missed %d readings"):format(iso.missed())) end
  local name, celsius = iso.addressed():gsub("^readings", "statistics"), reading.celsius
  assert(type(celsius) == "number", "not a reading") -- any program may publish, and this fails only its post
  local old = iso.retained(name)[name] or { count = 0, sum = 0.0, min = celsius, max = celsius }
  iso.publish(name, {
    count = old.count + 1, sum = old.sum + celsius, last = celsius,
    min = math.min(old.min, celsius), max = math.max(old.max, celsius),
  }, { retain = true })
end

iso.subscribe("readings.*", iso.port(add, { serial = true }))
