-- Keeps statistics of the topic "readings", saves them, and gives them to whoever calls "statistics".
local iso = require "isoport"
local fs = require "isoport.fs"
local readings = require "readings"

local settings, snapshot = ...
local FILE = "data/statistics.json"

-- The names come before anything that suspends, so that messages wait in the ports while the file is read.
local topic, queries = iso.port(), iso.port()
iso.register("readings", topic, "topic")
iso.register("statistics", queries)

local function expect_numbers(record, ...)
  for _, key in ipairs({ ... }) do
    assert(type(record) == "table" and type(record[key]) == "number", ('"%s" must be a number'):format(key))
  end
end

local function decode(text)
  local saved = iso.json.decode(text)
  expect_numbers(saved, "missed", "refused")
  assert(iso.type(saved.sensors) == "array", '"sensors" must be a list')
  for _, sensor in ipairs(saved.sensors) do
    expect_numbers(sensor, "count", "sum", "min", "max", "last")
    assert(readings.check({ sensor = sensor.name, celsius = sensor.last }))
  end
  return saved
end

local function restore()
  fs.mkdir("data")
  if not fs.stat(FILE) then return { sensors = iso.array({}), missed = 0, refused = 0 } end
  local ok, result = pcall(decode, fs.read(FILE))
  return ok and result or error(("mend or remove %s: %s"):format(FILE, result), 0)
end

local state = snapshot or restore()
local unsaved = snapshot ~= nil
local by_name = {}
for _, sensor in ipairs(state.sensors) do by_name[sensor.name] = sensor end

---@param reading Reading
---@return table? sensor nil if it would be one too many
local function sensor_of(reading)
  local name, celsius = reading.sensor, reading.celsius
  if not by_name[name] and #state.sensors < settings.max_sensors then
    by_name[name] = { name = name, count = 0, sum = 0.0, min = celsius, max = celsius }
    table.insert(state.sensors, by_name[name])
  end
  return by_name[name]
end

local function save()
  unsaved = false -- first, since readings go on arriving during the write
  local ok, problem = pcall(fs.replace, FILE, iso.json.encode(state) .. "\n")
  if not ok then
    unsaved = true
    print("cannot save:", problem)
  end
end

topic:listen(function(reading)
  state.missed, unsaved = state.missed + iso.missed(), true
  local sensor = readings.check(reading) and sensor_of(reading) -- any program may post to a topic
  if not sensor then
    state.refused = state.refused + 1
    return
  end
  sensor.count, sensor.sum, sensor.last = sensor.count + 1, sensor.sum + reading.celsius, reading.celsius
  sensor.min, sensor.max = math.min(sensor.min, sensor.last), math.max(sensor.max, sensor.last)
end)
iso.on_reload(function() return state end)
iso.on_stop(save)

iso.sleep(0) -- the readings that have waited go ahead of the queries
queries:listen(function() return state end)

while true do
  iso.sleep(settings.save_ms)
  if unsaved then save() end
end
