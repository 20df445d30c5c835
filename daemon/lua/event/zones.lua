-- Zones, as in Dart: a zone has values, an error handler, and hooks that intercept print, timers, microtasks
-- and callbacks. The C code records only an event's zone, and calls this module if that is not the root.
-- `runtime` is the table of primitives from async.c.
local runtime = ...
local next, setmetatable, type, xpcall = runtime.next, runtime.setmetatable, runtime.type, runtime.xpcall
local pack, unpack = runtime.pack, runtime.unpack
local get_zone, set_zone = runtime.get_zone, runtime.set_zone

local zones = {}

local HOOKS = { "print", "create_timer", "create_periodic", "schedule_microtask", "register_callback", "run",
  "fork" }

local Zone = {}
local zone_metatable = { runtime.local_mark, __index = Zone, __name = "zone", __metatable = false }

-- A hook's `parent` argument. Its methods pass the call on to the hooks of `self.zone`.
local Delegate = {}
local delegate_metatable =
  { runtime.local_mark, __index = Delegate, __name = "zone delegate", __metatable = false }

-- A zone's `owners` maps each hook's name, and `on_error`, to the nearest enclosing zone that sets it. The
-- root's hooks do the real work, such as starting a timer.
local root = setmetatable({ values = {}, spec = {}, owners = {} }, zone_metatable)
local is_zone = setmetatable({ [root] = true }, { __mode = "k" })

local function current()
  return get_zone() or root
end

local function expect_zone(zone, name, argument)
  if not is_zone[zone] then runtime.expected(zone, name, argument, "a zone") end
end

local function expect_function(fn, name, argument)
  if type(fn) ~= "function" then runtime.expected(fn, name, argument, "a function") end
end

local function expect_spec(spec, name, argument)
  runtime.expect_spec_keys(spec, name, argument)
  for key, value in next, spec or {} do
    if key ~= "values" then
      expect_function(value, name, "option '" .. key .. "'")
    elseif type(value) ~= "table" then
      runtime.expected(value, name, "option 'values'", "a table")
    end
  end
end

-- Calls the nearest hook at or above `from`, for a call that began in `zone`.
local function invoke(from, hook, zone, ...)
  local owner = from.owners[hook]
  return owner.spec[hook](owner.delegate, zone, ...)
end

local restorer_metatable = { __close = function(restorer) set_zone(restorer[1]) end }

local function enter(zone, fn, ...)
  -- A <close> variable restores the zone. Catching an error with pcall would lose its traceback.
  local _ <close> = setmetatable({ (get_zone()) }, restorer_metatable)
  set_zone(zone ~= root and zone or nil)
  return fn(...)
end

local function run(zone, fn, ...)
  if zone.owners.run == root then return enter(zone, fn, ...) end
  local arguments = pack(...)
  return invoke(zone, "run", zone, function() return fn(unpack(arguments, 1, arguments.n)) end)
end

local last_traceback

local function keep_traceback(err)
  last_traceback = runtime.traceback(err)
  return err
end

local function add_traceback(ok, ...)
  if ok then return true, ... end
  local traceback = last_traceback or ""
  last_traceback = nil
  return false, (...), traceback
end

-- Like pcall, but on failure it also returns the traceback.
local function try_call(fn, ...)
  return add_traceback(xpcall(fn, keep_traceback, ...))
end

local function discard_if_failed(ok, ...)
  if not ok then runtime.discard_writes() end
  return ok, ...
end

-- Like try_call, for a callback that is a whole event. Its error discards the event's writes to the store.
local function try_event(fn, ...)
  return discard_if_failed(try_call(fn, ...))
end

-- Gives an error to the nearest `on_error`, and an error of that to the next. `fallback` gets what is left.
local function offer(zone, fallback, err, traceback)
  local owner = zone.owners.on_error
  if not owner then return fallback(err, traceback) end
  local ok, next_err, next_traceback = try_call(enter, owner.parent, owner.spec.on_error, err, traceback)
  if not ok then return offer(owner.parent, fallback, next_err, next_traceback) end
end

local function report(zone, err, traceback)
  if not runtime.is_cancellation(err) then return offer(zone, runtime.report, err, traceback) end
end

local function report_failure(zone, ok, ...)
  if ok then return ... end
  report(zone, ...)
end

-- Calls an event's callback, and reports any error to the zone as uncaught.
local function guard(zone, fn, ...)
  return report_failure(zone, try_event(fn, ...))
end

local function register(zone, fn)
  local registered = invoke(zone, "register_callback", zone, fn)
  expect_function(registered, "register_callback", "the hook's result")
  return registered
end

local function bind(zone, fn)
  if zone == root then return fn end
  fn = register(zone, fn)
  return function(...) return guard(zone, run, zone, fn, ...) end
end

-- The callback is already bound to the zone, but a hook's wrapper around it must run in the zone too.
local function wrap_in_zone(zone, fn)
  if zone == root or type(fn) ~= "function" then return fn end
  return function(...) return guard(zone, enter, zone, fn, ...) end
end

function root.spec.print(_, _, line)
  return runtime.print(line)
end

function root.spec.create_timer(_, zone, ms, fn)
  return runtime.timer(ms, wrap_in_zone(zone, fn))
end

function root.spec.create_periodic(_, zone, ms, fn)
  return runtime.periodic(ms, wrap_in_zone(zone, fn))
end

function root.spec.schedule_microtask(_, zone, fn)
  return runtime.microtask(wrap_in_zone(zone, fn))
end

function root.spec.register_callback(_, _, fn)
  return fn
end

function root.spec.run(_, zone, fn)
  expect_function(fn, "parent:run", "argument 2 (fn)")
  return enter(zone, fn)
end

function root.spec.fork(_, parent, spec)
  expect_spec(spec, "parent:fork", "argument 2 (spec)")
  local zone = setmetatable({ parent = parent, values = {}, spec = {}, owners = {} }, zone_metatable)
  zone.delegate = setmetatable({ zone = parent }, delegate_metatable)
  for hook, owner in next, parent.owners do zone.owners[hook] = owner end
  for key, setting in next, spec or {} do
    if key == "values" then
      for name, value in next, setting do zone.values[name] = value end
    else
      zone.spec[key], zone.owners[key] = setting, zone
    end
  end
  is_zone[zone] = true
  return zone
end

for _, hook in next, HOOKS do
  root.owners[hook] = root
  local name = "parent:" .. hook
  Delegate[hook] = function(self, zone, ...)
    expect_zone(zone, name, "argument 1 (zone)")
    return invoke(self.zone, hook, zone, ...)
  end
end

local function fork(parent, spec)
  local zone = invoke(parent, "fork", parent, spec or {})
  expect_zone(zone, "fork", "the hook's result")
  return zone
end

function Zone:get(key)
  expect_zone(self, "zone:get", "self")
  local zone = self
  while zone.values[key] == nil and zone.parent do zone = zone.parent end
  return zone.values[key]
end

function Zone:fork(spec)
  expect_zone(self, "zone:fork", "self")
  expect_spec(spec, "zone:fork", "argument 1 (spec)")
  return fork(self, spec)
end

function Zone:run(fn, ...)
  expect_zone(self, "zone:run", "self")
  expect_function(fn, "zone:run", "argument 1 (fn)")
  return run(self, fn, ...)
end

function zones.run_zoned(fn, spec)
  expect_spec(spec, "iso.run_zoned", "argument 2 (spec)")
  local zone = fork(current(), spec)
  if zone.owners.on_error == zone then return report_failure(zone, try_call(run, zone, fn)) end
  return run(zone, fn)
end

function zones.print(line)
  local zone = current()
  invoke(zone, "print", zone, line)
end

function zones.timer(ms, fn)
  local zone = current()
  return invoke(zone, "create_timer", zone, ms, bind(zone, fn))
end

function zones.periodic(ms, fn)
  local zone = current()
  return invoke(zone, "create_periodic", zone, ms, bind(zone, fn))
end

function zones.schedule(zone, fn)
  invoke(zone, "schedule_microtask", zone, fn)
end

function zones.microtask(fn)
  local zone = current()
  zones.schedule(zone, bind(zone, fn))
end

function zones.on_cancel(fn)
  runtime.on_cancel(bind(current(), fn))
end

function zones.bind_handler(fn)
  local zone = current()
  fn = register(zone, fn)
  local function handle(...) return runtime.await_result(fn(...)) end
  return function(...)
    -- The error of a call's handler goes to the caller, and not to the zone.
    if runtime.is_call() or not zone.owners.on_error then return run(zone, handle, ...) end
    local ok, result, traceback = try_event(run, zone, handle, ...)
    if ok then return result end
    if not runtime.error_fails_message() then return report(zone, result, traceback) end
    -- The zone hears of a post's error, and the post fails even so.
    offer(zone, runtime.raise_again, result, traceback)
    runtime.raise_again(result, traceback)
  end
end

zones.current, zones.expect_function = current, expect_function
zones.try_call, zones.try_event = try_call, try_event
zones.register, zones.report, zones.run = register, report, run

return zones
