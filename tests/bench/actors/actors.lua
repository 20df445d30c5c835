-- The actor workloads on Lua isolates; actors.c, actors.dart and actors.escript do the same, step for step.
-- usage: isoport run actors.lua '{"workload": "ring", "count": 1000}'
-- Prints the seconds that one operation takes. `idle` and `spin` print a line when set up, and stay.
local iso = require "isoport"

local RING = 503
local BURST = 100
local BODY = ("x"):rep(40)

local function verify(message, id)
  if message.id ~= id or message.op ~= "put" or message.body ~= BODY then
    error("message " .. id .. " is missing, out of order or damaged")
  end
end

-- Entry functions. Each first sends its parent the port on which it listens.

local function echo(start)
  local parent = start.parent
  parent:send(iso.port(function(message) parent:send(message) end))
end

local function sink(start)
  local parent, count, seen = start.parent, start.count, 0
  parent:send(iso.port(function(message)
    seen = seen + 1
    verify(message, seen)
    if seen == count then parent:send(seen) end
  end))
end

local function burst_sink(start)
  local parent, seen = start.parent, 0
  parent:send(iso.port(function(message)
    seen = seen + 1
    verify(message, seen)
    if seen % BURST == 0 then parent:send(seen) end
  end))
end

local function link(start)
  local next_link, expected = start.next_link, start.position
  start.parent:send(iso.port(function(hops)
    assert(hops == expected, "the token skipped or repeated a hop")
    expected = expected + RING
    next_link:send(hops + 1)
  end))
end

local function spin(start)
  start.parent:send(iso.port())
  while true do end -- luacheck: ignore 542
end

local options = {on_error = iso.port(function(report) error(report[1], 0) end)}

-- An echo cannot fail, so it goes without the cost of a listener, as the peers' do.
local function start(entry, parent, arguments)
  arguments.parent = parent
  iso.spawn(entry, arguments, entry ~= echo and options or nil)
  return parent:receive()
end

-- Sends `first` to `to`, then whatever `step` makes of each answer, until that is nil. Gives the time taken.
local function rally(inbox, to, first, step)
  local done = iso.port()
  inbox:listen(function(answer)
    local message = step(answer)
    if message then to:send(message) else done:send(true) end
  end)
  local began = iso.now()
  to:send(first)
  done:receive()
  return iso.now() - began
end

-- Each gives the milliseconds that one operation takes.
local timed = {}

function timed.round_trip(inbox, count)
  local id = 1
  return rally(inbox, start(echo, inbox, {}), {id = id, op = "put", body = BODY}, function(message)
    verify(message, id)
    id = id + 1
    message.id = id
    return id <= count and message
  end) / count
end

function timed.stream(inbox, count)
  local to = start(sink, inbox, {count = count})
  local message = {id = 0, op = "put", body = BODY}
  local began = iso.now()
  for id = 1, count do
    message.id = id
    assert(to:send(message))
  end
  assert(inbox:receive() == count)
  return (iso.now() - began) / count
end

-- A stream of `count` bursts, each sent once the sink has confirmed the last, for counting instructions.
function timed.bursts(inbox, count)
  local to = start(burst_sink, inbox, {})
  local message = {id = 0, op = "put", body = BODY}
  local began = iso.now()
  for id = 1, count * BURST do
    message.id = id
    assert(to:send(message))
    if id % BURST == 0 then assert(inbox:receive() == id) end
  end
  return (iso.now() - began) / (count * BURST)
end

function timed.ring(inbox, count)
  local head, total = inbox, 0
  for position = RING - 1, 1, -1 do
    head = start(link, inbox, {next_link = head, position = position})
  end
  return rally(inbox, head, 1, function(hops)
    total = total + RING
    assert(hops == total, "the token skipped or repeated a hop")
    return total < count and hops + 1
  end) / total
end

function timed.spawn(inbox, count)
  local began = iso.now()
  for _ = 1, count do start(echo, inbox, {}) end
  return (iso.now() - began) / count
end

-- Reading all of the bytes would cost what passing them must not, so only the last answer is read in full.
function timed.hand_over(inbox, count, size)
  local text, left, last = ("x"):rep(size), count, nil
  local elapsed = rally(inbox, start(echo, inbox, {}), iso.bytes(text), function(bytes)
    assert(#bytes == size, "the bytes changed size")
    left, last = left - 1, bytes
    return left > 0 and bytes
  end)
  assert(tostring(last) == text, "the bytes are damaged")
  return elapsed / count
end

local run, inbox = ..., iso.port()
local resident = ({idle = echo, spin = spin})[run.workload]
if resident then
  for _ = 1, run.count do start(resident, inbox, {}) end
  print("ready")
else
  local workload = timed[run.workload]
  workload(iso.port(), run.count // 10 + 1, run.size) -- to warm up
  print(workload(inbox, run.count, run.size) / 1000)
  iso.exit()
end
