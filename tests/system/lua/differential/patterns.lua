-- Prints what find, match, gmatch and gsub give, or raise, for generated patterns and subjects.
local cases = require "cases"
local pick, random, try = cases.pick, cases.random, cases.try

local letters = { "a", "a", "a", "b", "b", "c", "A", "1", " ", "(", ")", "[", "]", "%", "-", "^", "$", ".",
  "\0", "\n", "\xe9" }
local classes = { ".", ".", "%a", "%c", "%d", "%g", "%l", "%p", "%s", "%u", "%w", "%x", "%z", "%A", "%D",
  "%L", "%S", "%W", "%Z", "%%", "%.", "%]", "%(", "%-", "%e", "%B" }
local members = { "a", "b", "a-c", "c-a", "0-9", "\x80-\xff", "%a", "%S", "%]", "%%", "-", "^", "]",
  "\0", "%" }
local specials = { "()", "%b()", "%bab", "%baa", "%f[%w]", "%f[%W]", "%f[^a]", "%f[%z]", "%1", "%2", "$" }
local junk = { "(", ")", "[", "]", "[^", "%", "%b", "%f", "%0", "%9", "*", "+", "-", "?", "^", "$" }
local repeats = { "", "", "", "*", "+", "-", "?" }

local function run_of(most, make, ...)
  local parts = {}
  for index = 1, random(0, most) do parts[index] = make(...) end
  return table.concat(parts)
end

local function piece(depth)
  local kind = random(1, 40)
  if kind <= 12 then return pick({ "a", "a", "b", "c", "1", " ", "\0" }) .. pick(repeats) end
  if kind <= 22 then return pick(classes) .. pick(repeats) end
  if kind <= 28 then
    return pick({ "[", "[^" }) .. pick(members) .. run_of(2, pick, members) .. "]" .. pick(repeats)
  end
  if kind <= 34 and depth < 3 then return "(" .. run_of(3, piece, depth + 1) .. ")" end
  return pick(kind <= 39 and specials or junk)
end

local function all_matches(subject, pattern, start)
  local found, next_match = {}, string.gmatch(subject, pattern, start)
  repeat
    local captures = table.pack(pcall(next_match))
    found[#found + 1] = captures
  until captures.n == 1 or not captures[1]
  return found
end

local replacements = { "", "x", "<%0>", "%1", "%2%1", "%%", "%", "%a", "%9", 7,
  { a = "A", b = false, [1] = 1.5 }, { a = {} },
  function(...) return select("#", ...) .. tostring(...) end, function() end, function() return true end }

local function try_all(subject, pattern, start)
  cases.note(subject, pattern, start)
  try(string.find, subject, pattern, start)
  try(string.match, subject, pattern, start)
  try(all_matches, subject, pattern, start)
  try(string.gsub, subject, pattern, pick(replacements), start)
end

for _ = 1, cases.count(...) do
  local subject, start = run_of(12, pick, letters), random(1, 4) == 1 and random(-14, 14) or nil
  try_all(subject, pick({ "", "", "", "^" }) .. run_of(4, piece, 0), start)
  try(string.find, subject, run_of(2, pick, letters), start, true)
end

local every_byte = {}
for byte = 0, 255 do every_byte[byte + 1] = string.char(byte) end
for _, escape in ipairs(every_byte) do
  try(string.gsub, table.concat(every_byte), "[%" .. escape .. "]", "")
end

-- The limits on captures and on depth.
for _, count in ipairs { 31, 32, 33, 198, 199, 200, 201 } do
  for _, part in ipairs { "()", "(a)", "a?", "a-a", "a+b", "a*b", "b?" } do
    try(string.find, (part:find("b") and "ab" or "a"):rep(count), "^" .. part:rep(count))
  end
  try(string.find, ("ab"):rep(count), ("a?ab"):rep(count))
end

-- A plain search works in windows of 64 KiB.
for offset = -3, 9 do
  try(string.find, ("x"):rep(65536 + offset) .. "abc" .. ("x"):rep(70000), "abc", 1, true)
  try(string.find, ("x"):rep(131072 + offset) .. "abc", "abc")
end

for misses = 14, 18 do try(string.find, ("a"):rep(misses) .. "b", "ab") end

for _, name in ipairs { "find", "match", "gsub", "rep" } do
  cases.try_arguments(string[name], { "a1", "", 1, 2.5, -1, math.mininteger, false, {} })
end
for count = 0, 9 do try(string.rep, "abc", count, pick({ "", ",", "--" })) end
try(string.rep, "ab", math.maxinteger)
try(string.rep, "a", 1 << 31)
cases.finish()
