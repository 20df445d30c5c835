-- The twin of library_peer.py. Its argument gives the kind of each name. A reload changes the interface.
local iso = require "isoport"
local names, former_version = ...
local version = former_version == "integer" and "string" or "integer"
local id = iso.current().id

local function note(verb, record)
  record.verb = verb
  if not iso.send("scribe", record, { timeout = math.huge }) then
    iso.current():kill("immediate") -- the daemon is stopping, and nothing may go unrecorded
  end
end

local function on_exit(action)
  return setmetatable({}, { __close = action })
end

local function kinds_of(params)
  local kinds = {}
  for key, value in pairs(params) do
    kinds[key] = math.type(value) or iso.type(value)
  end
  return kinds
end

local function files_in(value)
  local function seen(file) return iso.type(file) == "descriptor" or iso.null end
  return { seen(value.first), seen(value.second) }
end

-- `run` makes the inner call, and gives its reply.
local function relay(params, how, run)
  local inner = {}
  for key, value in pairs(params) do inner[key] = value end
  inner.tag, inner.via, inner.fails = params.tag .. "/inner", nil, false
  note("send", { tag = inner.tag, by = id, runtime = "lua", how = how, to = params.via, method = iso.method(),
                 kinds = kinds_of(inner), files = files_in(inner), parts = inner.parts, fails = false,
                 timed = false })
  local is_ok, outcome = pcall(run, inner)
  if is_ok then
    note("end", { tag = inner.tag, code = "ok", delivered = true, echo = outcome.tag,
                  files = files_in(outcome) })
  else
    note("end", { tag = inner.tag, code = outcome.code, name = outcome.name, text = outcome.message,
                  delivered = outcome.delivered ~= false })
    iso.fail("Relay", tostring(outcome.message))
  end
end

local function echo(params)
  iso.sleep(params.work_ms)
  if params.via then
    relay(params, "call", function(inner) return iso.call_method(params.via, "echo", inner) end)
  end
end

local function relay_parts(params, inner)
  local stream <close> = iso.stream(params.via, "count", inner)
  for part in stream do
    note("part", { tag = inner.tag, index = part.index, echo = part.tag, files = files_in(part), unread = 0 })
    part.tag = params.tag
    if not pcall(iso.emit, part) then error { code = "abandoned" } end
  end
  return stream:result()
end

local function count(params)
  if params.via then return relay(params, "stream", function(inner) return relay_parts(params, inner) end) end
  for index = 0, params.parts < 0 and math.maxinteger or params.parts - 1 do
    local part = { tag = params.tag, index = index, padding = string.rep(" ", params.padding) }
    if index % 3 == 0 and index < 20 then part.first, part.second = params.first, params.second end
    iso.emit(part)
    if params.work_ms > 0 then iso.sleep(params.work_ms) end
  end
end

local function method(work, streams)
  local function handler(params)
    note("ran", { tag = params.tag, by = id, runtime = "lua", version = version, method = iso.method(),
                  kinds = kinds_of(params), files = files_in(params) })
    local _ <close> = on_exit(function()
      if iso.is_cancelled() then note("cancelled", { tag = params.tag }) end
      note("done", { tag = params.tag, by = id })
    end)
    work(params)
    if params.fails then iso.fail("OnPurpose", "on purpose") end
    return { tag = params.tag, first = params.first, second = params.second }
  end
  return { handler = handler, streams = streams,
           params = { tag = "string", parts = "integer", padding = "integer", work_ms = "integer",
                      fails = "boolean", via = "string?", first = "descriptor?", second = "descriptor?",
                      level = version .. "?" } }
end

iso.on_reload(function() return version end)
iso.lookup("scribe", true)
for name, kind in pairs(names) do
  iso.serve(name, { methods = { echo = method(echo, false), count = method(count, true) } },
            { kind = kind, concurrency = kind == "pool" and 4 or nil })
end
