-- What a reading is, and how a device writes one: "boiler 71.5 C".
local readings = {}

---@class Reading
---@field sensor string
---@field celsius number

local LONGEST_NAME = 64
local COLDEST, HOTTEST = -273.15, 10000

-- Names end up in terminals and logs, so they hold nothing that could move a cursor or turn a line round.
local function is_name(name)
  if type(name) ~= "string" or name == "" or #name > LONGEST_NAME or not utf8.len(name) then return false end
  for _, code in utf8.codes(name) do
    if code <= 0x20 or (code >= 0x7f and code <= 0xa0) or (code >= 0x2000 and code <= 0x206f) then
      return false
    end
  end
  return true
end

---@param value any
---@return Reading? reading the value, if it is one
---@return string? problem
function readings.check(value)
  if type(value) ~= "table" or not is_name(value.sensor) then
    return nil, ("a name is 1 to %d bytes of UTF-8, with no space or control character"):format(LONGEST_NAME)
  elseif type(value.celsius) ~= "number" or not (value.celsius >= COLDEST and value.celsius <= HOTTEST) then
    return nil, ("a temperature is a number from %g to %g"):format(COLDEST, HOTTEST)
  end
  return value
end

---The unit marks the end, so a last line needs no newline, and one cut off at "boiler 7" is not believed.
---@param line string
---@return Reading? reading
---@return string? problem
function readings.parse(line)
  local sensor, number, unit = line:gsub("^\u{feff}", ""):match("^%s*(%S+)%s+([-+]?[%d.]+)%s*(%S+)%s*$")
  if unit ~= "C" and unit ~= "°C" then return nil, 'expected a line such as "boiler 71.5 C"' end
  return readings.check({ sensor = sensor, celsius = tonumber(number) })
end

return readings
