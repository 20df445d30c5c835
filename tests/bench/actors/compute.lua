-- Calls, arithmetic and table access, and no message. It runs unchanged in an isolate and in plain Lua.
-- Prints the sum of i * i % 7 for i from 1 to the argument.
local function residue(i)
  return i * i % 7
end

local counts = {0, 0, 0, 0, 0, 0, 0}
for i = 1, math.tointeger(tonumber((...))) do
  local slot = residue(i) + 1
  counts[slot] = counts[slot] + 1
end

local sum = 0
for slot, count in ipairs(counts) do sum = sum + (slot - 1) * count end
print(sum)
