-- The isolates of the overload workloads.
-- usage: isoport run overload.lua '{"role": "subscribe", "count": 1000, "posts": 15000, "size": 0}'
-- A role that has to be set up prints a line when it is. The role ends when all its work is checked.
local iso = require "isoport"

local run, inbox = ..., iso.port()
local roles = {}

-- Spawns `run.count` isolates, and waits until each has sent its parent a message.
local function start_all(entry, options)
  local started = iso.port()
  for first = 1, run.count, 1000 do
    local last = math.min(first + 999, run.count)
    for _ = first, last do iso.spawn(entry, started, options) end
    for _ = first, last do started:receive() end
  end
  started:close()
end

local function wait_for_signal()
  iso.register("bench.signal", inbox)
  print("ready")
  inbox:receive()
end

local function stay(parent)
  parent:send(iso.port(function() end))
end

function roles.subscribe()
  local posts, size, done = run.posts, run.size, inbox
  start_all(function(parent)
    local seen = 0
    iso.register("bench.topic", iso.port(function(message)
      assert(iso.missed() == 0 and (size == 0 or #message == size), "a post is missing or damaged")
      seen = seen + 1
      if seen == posts then done:send(true) end
    end), "topic")
    parent:send(true)
  end)
  print("ready")
  for _ = 1, run.count do inbox:receive() end
end

function roles.publish()
  local message = run.size == 0 and 1 or iso.bytes(("x"):rep(run.size))
  for _ = 1, run.posts do assert(iso.send("bench.topic", message)) end
end

-- The children of a script in the foreground are killed when it ends.
function roles.tree()
  start_all(stay)
  wait_for_signal()
end

function roles.linked()
  start_all(stay, { linked = true })
  wait_for_signal()
end

function roles.exit()
  start_all(function(parent)
    iso.register("bench.topic", iso.port(function() iso.exit() end), "topic")
    parent:send(true)
  end)
  wait_for_signal()
  assert(iso.send("bench.topic", 1))
  while iso.service("status").isolates > 2 do iso.sleep(50) end
end

function roles.backlog()
  local unread, bounces = iso.port(), iso.port()
  for _ = 1, run.count do assert(unread:send(1, { bounce = bounces })) end
  wait_for_signal()
  unread:close()
  for _ = 1, run.count do bounces:receive() end
end

function roles.watches()
  local watched, seen = iso.port(), 0
  local function count()
    seen = seen + 1
    if seen == run.count then inbox:send(true) end
  end
  for _ = 1, run.count do iso.watch(watched, iso.port(count)) end
  wait_for_signal()
  watched:close()
  inbox:receive()
end

roles[run.role]()
iso.exit()
