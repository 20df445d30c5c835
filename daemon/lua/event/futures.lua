-- Futures, with Dart's order of execution: when a future completes, its listeners run next, depth first and
-- ahead of any queued microtask. Each listener runs as its own event, so one that suspends delays no other.
--
-- A pending future has `listeners`. A completed future has `ok`, `value` and, after an error, `traceback`.
-- A future that was resolved with a pending future has none of these, and points to that one with `forward`.
local runtime, zones = ...
local ipairs, setmetatable = runtime.ipairs, runtime.setmetatable
local is_future, notify = runtime.is_future, runtime.notify
local try_call, try_event = zones.try_call, zones.try_event

local Future = {}
local futures = {
  metatable = { runtime.local_mark, __index = Future, __name = "future", __metatable = false },
}

local function new_future()
  return setmetatable({ zone = zones.current(), listeners = {} }, futures.metatable)
end

local function expect_future(future, name)
  if not is_future(future) then runtime.expected(future, name, "self", "a future") end
end

local function follow(future)
  while future.forward do future = future.forward end
  return future
end

-- An error never reaches a listener whose zone has a different `on_error`. It is reported as uncaught.
local function call_listener(listener, source)
  if source.ok or listener.zone.owners.on_error == source.zone.owners.on_error then
    return listener.react(source)
  end
  zones.report(source.zone, source.value, source.traceback)
end

local function set_outcome(future, ok, value, traceback)
  local listeners = future.listeners
  if not listeners then return end
  future.listeners, future.ok, future.value, future.traceback = nil, ok, value, traceback
  for index = #listeners, 1, -1 do
    notify(function() call_listener(listeners[index], future) end)
  end
  if not ok and #listeners == 0 then zones.report(future.zone, value, traceback) end
end

local function copy_outcome(future, source)
  set_outcome(future, source.ok, source.value, source.traceback)
end

-- Calls `react(source)` once the future has completed, and never before the current event ends or suspends.
local function listen(future, zone, react)
  local source, listener = follow(future), { zone = zone, react = react }
  if source.listeners then
    source.listeners[#source.listeners + 1] = listener
  else
    zones.schedule(future.zone, function() call_listener(listener, source) end)
  end
end

-- Completes `future` with the results of `try_call`. If the value is a pending future, the listeners move to
-- it. It has no reference back, so a loop of futures that each return the next runs in constant memory.
local function resolve(future, ok, value, traceback)
  if not ok then return set_outcome(future, false, value, traceback) end
  if not is_future(value) then return set_outcome(future, true, value) end
  local forward = follow(value)
  if forward == future then
    return set_outcome(future, try_call(runtime.invalid, "a future cannot complete with itself"))
  end
  if not forward.listeners then return copy_outcome(future, forward) end
  for _, listener in ipairs(future.listeners or {}) do
    forward.listeners[#forward.listeners + 1] = listener
  end
  future.listeners, future.forward = nil, forward
end

-- Returns a new future, which `react(future, source, call)` completes after `source`. `call` tries `fn`.
local function chain(source, name, fn, react)
  expect_future(source, name)
  zones.expect_function(fn, name, "argument 1 (fn)")
  local future = new_future()
  fn = runtime.inherit_call(zones.register(future.zone, fn))
  local function call(...) return try_event(zones.run, future.zone, fn, ...) end
  listen(source, future.zone, function(completed) react(future, completed, call) end)
  return future
end

local function after_value(future, source, call)
  if not source.ok then return copy_outcome(future, source) end
  resolve(future, call(source.value))
end

local function after_error(future, source, call)
  if source.ok then return copy_outcome(future, source) end
  resolve(future, call(source.value, source.traceback))
end

local function after_either(future, source, call)
  local ok, value, traceback = call()
  if not ok then return set_outcome(future, false, value, traceback) end
  if not is_future(value) then return copy_outcome(future, source) end
  local function pass_on(cleanup) copy_outcome(future, cleanup.ok and source or cleanup) end
  value = follow(value)
  if value.listeners then listen(value, future.zone, pass_on) else pass_on(value) end
end

function Future:next(fn)
  return chain(self, "future:next", fn, after_value)
end

function Future:catch(fn)
  return chain(self, "future:catch", fn, after_error)
end

function Future:finally(fn)
  return chain(self, "future:finally", fn, after_either)
end

function Future:await()
  expect_future(self, "future:await")
  local event, outcome = runtime.event_to_park(), nil
  listen(self, zones.current(), function(source)
    outcome = source
    notify(event)
  end)
  self = nil -- luacheck: ignore (it would keep its whole chain of `forward` futures alive)
  while not outcome do runtime.park() end
  if outcome.ok then return outcome.value end
  runtime.raise_again(outcome.value, outcome.traceback)
end

futures.await = Future.await

function futures.delayed(ms, fn)
  local future = new_future()
  zones.timer(ms, function()
    if fn then resolve(future, try_event(fn)) else set_outcome(future, true) end
  end)
  return future
end

function futures.sleep(ms)
  futures.delayed(ms):await()
end

local Completer = {}
local completer_metatable =
  { runtime.local_mark, __index = Completer, __name = "completer", __metatable = false }

local function complete(completer, name, ok, value, traceback)
  if runtime.type(completer) ~= "table" or not is_future(completer.future) then
    runtime.expected(completer, name, "self", "a completer")
  end
  if completer.completed then runtime.invalid(name .. ": the future has been completed already") end
  completer.completed = true
  local future = completer.future
  -- If the value is a future, forward to it at once, or its failure could be reported as uncaught. Anything
  -- that would call a listener or a zone's `on_error` is left to a microtask.
  local forward = ok and is_future(value) and follow(value)
  if forward and forward ~= future and (forward.listeners or forward.ok and #future.listeners == 0) then
    return resolve(future, true, forward)
  end
  zones.schedule(future.zone, function() resolve(future, ok, value, traceback) end)
end

function Completer:complete(value)
  complete(self, "completer:complete", true, value)
end

function Completer:fail(err)
  complete(self, "completer:fail", false, err, runtime.traceback())
end

function futures.completer()
  return setmetatable({ future = new_future(), completed = false }, completer_metatable)
end

-- Calls `fn(index, outcome)` as each future in the list completes. Any other value counts as completed.
local function listen_to_each(future, list, fn)
  for index = 1, #list do
    local source = list[index]
    if not is_future(source) then source = { zone = future.zone, ok = true, value = source } end
    listen(source, future.zone, function(completed) fn(index, completed) end)
  end
end

function futures.all(list)
  local future, values, left, first_failure = new_future(), runtime.new_array(), #list, nil
  if left == 0 then set_outcome(future, true, values) end
  listen_to_each(future, list, function(index, source)
    if source.ok then values[index] = source.value else first_failure = first_failure or source end
    left = left - 1
    if left == 0 then copy_outcome(future, first_failure or { ok = true, value = values }) end
  end)
  return future
end

function futures.any(list)
  local future = new_future()
  listen_to_each(future, list, function(_, source) copy_outcome(future, source) end)
  return future
end

return futures
