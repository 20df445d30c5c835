-- What the scripts in this folder share. Each prints the same under an isolate as under Lua 5.4 itself.
local cases, lines, state = {}, {}, 1

-- A script's argument is how many cases to generate, and also seeds them.
function cases.count(argument)
  state = math.tointeger(argument)
  return state
end

function cases.random(low, high)
  state = state * 6364136223846793005 + 1442695040888963407
  return low + (state >> 33) % (high - low + 1)
end

function cases.pick(list)
  return list[cases.random(1, #list)]
end

local function escape(character)
  return "\\" .. character:byte()
end

local function show(value)
  if type(value) == "string" then return "'" .. value:gsub("[^ -~]", escape) .. "'" end
  if type(value) == "function" then return "function" end
  if type(value) ~= "table" then return tostring(value) end
  local fields = {}
  for key, field in next, value do fields[#fields + 1] = show(key) .. "=" .. show(field) end
  table.sort(fields)
  return "{" .. table.concat(fields, ",") .. "}"
end

function cases.finish()
  print(table.concat(lines, "\n"))
  lines = {}
end

function cases.note(...)
  local values = table.pack(...)
  for index = 1, values.n do values[index] = show(values[index]) end
  if #lines == 500 then cases.finish() end
  lines[#lines + 1] = table.concat(values, " ")
end

function cases.try(...)
  cases.note(pcall(...))
end

-- Tries every list of up to three of the values. A function among them makes a fresh value each time.
function cases.try_arguments(target, values, ...)
  local arguments = { ... }
  for index, value in ipairs(arguments) do
    if type(value) == "function" then arguments[index] = value() end
  end
  cases.try(target, table.unpack(arguments))
  if #arguments == 3 then return end
  for _, value in ipairs(values) do cases.try_arguments(target, values, value, ...) end
end

return cases
