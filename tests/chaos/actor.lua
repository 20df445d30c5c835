-- The twin of actor.c. Its records go through the scribe, in module.c.
local iso = require "isoport"
local argument, snapshot = ...
local own_name, seed = argument[2], argument[3]

local SLOTS, PROVIDED, MOST_OPEN_CALLS, LONGEST_BURST, LARGEST_PADDING = 12, 4, 32, 24, 12000
local SITES, NAMES_PER_SITE, LONGEST_SERIES, FLOOD, MOST_CHANGES, FIRST_PLAIN_NAME = 4, 8, 8, 7, 8, 9
local PATTERNS = { "site.*", "s*", "site.0.*", "site.1.*", "site.2.*", "*.1",
                   "site.*.2", "*t*.3.*", "site.0.0", "site.0.1", "site.1.2", "site.3.7" }
local DEFAULT = -2
local SHARED_NAMES = { "pool", "workers.bounded", "workers.unbounded", "topic" }
local id = iso.current().id
local serial, open_calls, is_quiet = 0, 0, false
local home, fatal_port, feed
local patterns, marker = snapshot and snapshot.patterns or {}, 0 -- the patterns that the feed has, as a set
local ports, slot_ports = {}, {}

local function note(...)
  local line = string.format("%d %d %s\n", math.floor(iso.now() * 1000), id, table.concat({ ... }, " "))
  local is_accepted, code = iso.send("scribe", line, { timeout = math.huge })
  if not is_accepted then -- the daemon has stopped the scribe, and nothing may go unrecorded
    assert(code == "closed" or code == "not_found", code)
    iso.current():kill("immediate")
  end
end

local function below(bound)
  seed = seed * 6364136223846793005 + 1442695040888963407
  return (seed >> 33) % bound
end

local function pack(sender, number, is_call)
  return { sender, number, is_call, string.rep(" ", below(4) == 0 and below(LARGEST_PADDING) or 0) }
end

local function note_receipt(port, letter, plan)
  local is_retained = iso.is_retained()
  local has_true_sender = (iso.sender() == letter[1]) ~= is_retained
  note("got", port.id, has_true_sender and letter[1] or 0, letter[2], iso.missed(), plan,
       iso.addressed() or "none", is_retained and 1 or 0)
end

local function receive_call(port, letter, error_text)
  note_receipt(port, letter, "finish")
  if letter[2] % 8 == 0 then error(error_text) end
  if letter[2] % 8 < 3 then iso.sleep(below(20)) end
  return pack(letter[1], letter[2], false)
end

local function receive_post(port, letter, error_text)
  local plan = letter[2] % 32 == 0 and "fail" or letter[2] % 8 == 1 and "keep" or "finish"
  note_receipt(port, letter, plan)
  if plan == "fail" then error(error_text) end
  if plan == "keep" then
    iso.sleep(below(20))
    note("released", port.id, letter[1], letter[2])
  end
end

local function open_port(name)
  local is_fatal = name == own_name and not is_quiet and below(8) == 0
  local port
  port = iso.port(function(letter)
    local receive = letter[3] and receive_call or receive_post
    return receive(port, letter, is_fatal and "fatally, on purpose" or "on purpose")
  end, { errors_are_fatal = is_fatal })
  ports[name] = port
  if is_fatal then fatal_port = port end
  local kind = name == own_name and "single" or name
  local concurrency = kind == "pool" and 2 or nil
  note("open", port.id, name, concurrency or 0)
  if iso.try_register(name, port, kind, { concurrency = concurrency }) then note("named", port.id) end
end

local function close_port(port)
  note("closing", port.id)
  port:close()
  note("closed", port.id)
end

local function replace_port(name)
  close_port(ports[name])
  open_port(name)
end

local function open_feed()
  local port
  port = iso.port(function(letter)
    if letter[4] == "marker" then marker = letter[2] end
    if iso.is_retained() then return note_receipt(port, letter, "finish") end
    receive_post(port, letter, "on purpose")
  end, { errors_are_fatal = false })
  feed, patterns = port, feed and {} or patterns
  note("open", port.id, "feed", 0)
end

local function subscribe(verb, pattern)
  note(verb, feed.id, pattern)
  patterns[pattern] = pcall(iso.subscribe, pattern, feed) or nil
  if patterns[pattern] then note("subscribed", feed.id, pattern) end
end

local function toggle_pattern(pattern)
  if not patterns[pattern] then return subscribe("subscribe", pattern) end
  note("unsubscribe", feed.id, pattern)
  patterns[pattern] = nil
  if iso.unregister(pattern, feed) then note("unsubscribed", feed.id, pattern) end
end

local function learn_slot(slot)
  local port = iso.lookup("slot." .. slot)
  if not port or port == slot_ports[slot] then return end
  slot_ports[slot] = port
  note("watch", port.id)
  iso.watch(port, home)
end

local function choose_destination(is_call)
  local kind, slot = below(is_call and 11 or 12), below(SLOTS)
  if kind < 3 and slot_ports[slot] then return slot_ports[slot].id end
  if kind < 5 then return "slot." .. slot end
  if kind < 8 then return "provided." .. slot % PROVIDED end
  return SHARED_NAMES[kind - 7]
end

local function post(count)
  local to, timeout = choose_destination(false), ({ 0, 20, DEFAULT })[1 + below(3)]
  for _ = 1, count do
    serial = serial + 1
    note("post", serial, to, timeout)
    local options = { bounce = home, timeout = timeout ~= DEFAULT and timeout or nil }
    local is_accepted, code = iso.send(to, pack(id, serial, false), options)
    if is_accepted then note("accepted", serial) else note("refused", serial, code) end
  end
end

local function publish_one(name, retain, is_flood)
  serial = serial + 1
  local letter = pack(id, serial, false)
  if is_flood then letter[4] = string.rep(" ", LARGEST_PADDING) end
  note("publish", letter[2], name, retain and 1 or 0)
  local is_accepted, failure = pcall(iso.publish, name, letter, { retain = retain, bounce = home })
  if is_accepted then note("accepted", letter[2]) else note("refused", letter[2], failure.code) end
end

local function publish()
  for _ = 0, below(LONGEST_SERIES) do
    publish_one(("site.%d.%d"):format(below(SITES), below(NAMES_PER_SITE)), below(3) > 0)
  end
end

local function flood()
  local name, retain = PATTERNS[FIRST_PLAIN_NAME + below(#PATTERNS - FIRST_PLAIN_NAME + 1)], below(2) == 1
  for _ = 1, FLOOD do publish_one(name, retain, true) end
end

local function choose_pattern()
  local pattern = PATTERNS[1 + below(#PATTERNS)]
  for _ in pairs(patterns) do
    if not patterns[pattern] then pattern = PATTERNS[1 + below(#PATTERNS)] end
  end
  return pattern
end

local function change_subscriptions()
  if below(4) == 0 then
    close_port(feed)
    open_feed()
  end
  for _ = 0, below(MOST_CHANGES) do
    toggle_pattern(choose_pattern())
    local choice = below(8)
    if choice == 0 then flood() elseif choice < 3 then publish() end
  end
end

local function call()
  local to, timeout = choose_destination(true), ({ 2, 50, DEFAULT, 500 })[1 + below(4)]
  serial, open_calls = serial + 1, open_calls + 1
  local number = serial
  note("call", number, to, timeout)
  local letter = pack(id, number, true)
  local is_answered, result = pcall(iso.call, to, letter, timeout ~= DEFAULT and timeout or nil)
  if is_answered then
    note("ended", number, "reply", 1, result[1], result[2])
  else
    note("ended", number, result.code, result.delivered == false and 0 or 1, 0, 0)
  end
  open_calls = open_calls - 1
end

local function tick()
  if is_quiet then return subscribe("subscribe", "marker") end
  local choice = below(100)
  if choice < 2 then
    replace_port(({ own_name, "pool", "topic" })[1 + below(3)])
  elseif choice < 10 then
    is_quiet = is_quiet or iso.lookup("stopping") ~= nil
  elseif choice < 20 then
    learn_slot(below(SLOTS))
  elseif choice < 56 then
    post(choice < 30 and 1 + below(LONGEST_BURST) or 1)
  elseif choice < 58 then
    publish()
  elseif choice < 62 then
    change_subscriptions()
  elseif open_calls < MOST_OPEN_CALLS then
    for _ = 0, below(3) do iso.microtask(call) end
  end
  iso.timer(below(20), tick)
end

local function mourn(port)
  local holder
  for slot, known in pairs(slot_ports) do
    if known == port then holder = iso.lookup("slot." .. slot) end
  end
  note("notice", port.id, holder and holder.id or 0)
end

home = iso.port(function(message)
  if message == "quiet" then
    is_quiet = true
    if ports[own_name] == fatal_port then replace_port(own_name) end -- so that it lives to the end
  elseif message == "finish" then
    note("done")
  elseif message == "marker" then
    return marker
  elseif message[4] == "exit" then
    note_receipt(home, message, "finish")
    iso.exit()
  elseif message[4] == "crash" then
    note_receipt(home, message, "fail")
    error("fatally, on purpose")
  elseif message.closed then
    mourn(message.closed)
  elseif message.to then
    local number = message.message and message.message[2] or 0
    note("bounced", number, message.to.id, message.reason, message.delivered == false and 0 or 1)
  end
  return open_calls
end, { label = "home" })

-- The hook also makes the daemon stop this isolate before the scribe, which has none.
iso.on_stop(function() post(1 + below(LONGEST_BURST)) end)
iso.on_reload(function() return { id = id, patterns = patterns } end)
note("start", "lua", snapshot and snapshot.id or 0)
note("open", home.id, "home", 0)
open_feed() -- before the names, since a reload hands over once it has been asked for those
for _, pattern in ipairs(PATTERNS) do
  if patterns[pattern] then subscribe("inherit", pattern) end
end
if not snapshot then toggle_pattern(choose_pattern()) end
for _, name in ipairs { own_name, "pool", "topic" } do open_port(name) end
iso.timer(0, tick)
