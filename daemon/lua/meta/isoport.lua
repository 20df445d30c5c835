---@meta isoport
-- The `isoport` module, for the Lua language server: add this folder to `workspace.library`.
-- Times are milliseconds. docs/lua.md has the rules.
-- luacheck: ignore 212 241

local iso = {}

---What the module's functions raise. It prints as "code: message", or "code: name: message".
---@class iso.Error
---@field code iso.Code
---@field message string
---@field name string? The name of a service's failure. The code is then `failed`.
---@field data any The callee's own error value, if it could be sent.
---@field delivered boolean? For a call: false if the callee never saw it, so that a retry is safe.

---@alias iso.Code "not_found"|"closed"|"full"|"timeout"|"denied"|"invalid"|"too_large"|"limit"|"failed"
---| "unreachable"
---@alias iso.Address iso.Port|integer|string A port, a port id or a name.
---@alias iso.Handler fun(message: any): any Its result is the reply, if the message was a call.
---@alias iso.Priority "immediate"|"before_next_event"

-- Ports and names

---@class iso.Port
---@field id integer
local Port = {}

---@class iso.PortOptions
---@field label string? Shown by `isoport ports`.
---@field keep_alive boolean? Whether the open port keeps its isolate from exiting. Default: true.
---@field serial boolean? Take the next message only when the last is done. Default: false.
---@field errors_are_fatal boolean? An error in the handler ends the isolate, for any message. Default: false.

---@class iso.SendOptions
---@field timeout number? How long to wait for room. Default: while the receiver makes progress.
---@field bounce iso.Port? One of the sender's ports, which gets the message back if it is a dead letter.
---@field optional boolean? Sending to an absent name succeeds.

---Opens a port. Without a handler, its messages wait for `receive` or `listen`.
---An error in the handler fails only its message, if that is a call or the port has a name.
---@param handler iso.Handler?
---@param options iso.PortOptions?
---@return iso.Port
function iso.port(handler, options) end

---Sets or replaces the handler. For the owner only.
---@param handler iso.Handler
function Port:listen(handler) end

---Suspends until the next message. For the owner only. Raises `timeout` or `closed`.
---@param timeout number? Default: for ever.
---@return any message
---@return fun(value: any, error: any?)? reply Only for a call or a job.
function Port:receive(timeout) end

---Drops what is queued for the port, and frees its names. For the owner only.
function Port:close() end

---Copies the message now. At a full mailbox the whole isolate waits.
---@param message any
---@param options iso.SendOptions?
---@return boolean accepted
---@return iso.Code? refusal
function Port:send(message, options) end

---Suspends until the reply. Raises `failed` with the handler's error, or `closed`, `timeout` or `full`.
---@param message any
---@param timeout number? Default: the limit `call_timeout`.
---@return any reply
function Port:call(message, timeout) end

---As `port:send`, to any address.
---@param to iso.Address
---@param message any
---@param options iso.SendOptions?
---@return boolean accepted
---@return iso.Code? refusal
function iso.send(to, message, options) end

---As `iso.send`, but never waits for room.
---@param to iso.Address
---@param message any
---@param options iso.SendOptions?
---@return boolean accepted
---@return iso.Code? refusal
function iso.try_send(to, message, options) end

---As `port:call`, to any address.
---@param to iso.Address
---@param message any
---@param timeout number?
---@return any reply
function iso.call(to, message, timeout) end

---Who sent the current event's message; nil if it has none. One on another machine has no uid or pid.
---@return integer? handler_id
---@return integer? uid
---@return integer? pid
function iso.sender() end

---The name that the current event's message was sent to; nil if it was sent to a port, or if there is none.
---@return string?
function iso.addressed() end

---How many of a topic's messages this isolate had no room for, just before the current one.
---@return integer
function iso.missed() end

---Gives one of this isolate's ports a name, until it closes. Raises `exists`, naming the holder, if the name
---is taken or is of another kind.
---@param name string For a topic, it may be a pattern.
---@param port iso.Port
---@param kind "single"|"pool"|"topic"|nil
---@param options {concurrency: integer?}? For a pool: the most messages that this member has unfinished.
---@return true
function iso.register(name, port, kind, options) end

---Like `iso.register`, for a script that expects that another may have the name.
---@param name string
---@param port iso.Port
---@param kind "single"|"pool"|"topic"|nil
---@param options {concurrency: integer?}? For a pool: the most messages that this member has unfinished.
---@return boolean registered False if the name is taken, or is of another kind.
function iso.try_register(name, port, kind, options) end

---@param name string A name, or a pattern exactly as it was subscribed to.
---@param port iso.Port? The one to leave a pool or a topic. Default: all of this isolate's.
---@return boolean removed False if this isolate does not hold the name.
function iso.unregister(name, port) end

---@param name string
---@param wait number|boolean? How long to wait for the name; true is for ever.
---@return iso.Port?
function iso.lookup(name, wait) end

---Has `listener` sent `{closed = port, reason = text}` once, when `port` closes.
---@param port iso.Port
---@param listener iso.Port One of this isolate's ports.
function iso.watch(port, listener) end

---@param port iso.Port
---@param listener iso.Port
function iso.unwatch(port, listener) end

-- Services

---@class iso.Method
---@field description string?
---@field params table<string, string>? The type of each, such as "integer", or "integer?" if it is optional.
---@field returns string? The type of the result, for people.
---@field errors string[]? The names of its failures, for people.
---@field streams boolean? Whether it emits parts.

---@class iso.ServedMethod: iso.Method
---@field handler fun(params: table): any Its result is the reply.

---@class iso.Interface
---@field description string?
---@field methods table<string, iso.Method>

---@class iso.Service
---@field description string?
---@field methods table<string, iso.ServedMethod>

---@class iso.ServeOptions: iso.PortOptions
---@field kind "single"|"pool"|nil
---@field concurrency integer? For a pool: the most messages that this member has unfinished.

---Opens a port, and registers it with an interface. Raises `exists` if the name is taken.
---@param name string
---@param service iso.Service
---@param options iso.ServeOptions?
---@return iso.Port
function iso.serve(name, service, options) end

---Raises a failure with a name, which reaches the caller.
---@param name string
---@param message string
---@param data any
function iso.fail(name, message, data) end

---Sends a part of the event's call, or sets its job's progress. It may suspend.
---Raises `closed` if the call is cancelled, which ends a handler quietly.
---@param part any
function iso.emit(part) end

---Whether the caller of the event's call has cancelled it, timed out or gone.
---@return boolean
function iso.is_cancelled() end

---Runs `fn` as an event of its own if the event's call is cancelled before it is answered. Use it to end a
---wait, for example by closing a port. The `closed` of that wait then ends the handler quietly.
---@param fn fun()
function iso.on_cancel(fn) end

---The method of the handler's message.
---@return string?
function iso.method() end

---Who made the call. Raises `invalid` for a post, a job or a call from another node.
---@return {uid: integer, gid: integer?, groups: integer[]}
function iso.caller() end

---As `iso.call`, with a method.
---@param to iso.Address
---@param method string
---@param params table?
---@param timeout number? Default: the limit `call_timeout`.
---@return any reply
function iso.call_method(to, method, params, timeout) end

---As `iso.send`, with a method. Raises `invalid` if the interface refuses the message.
---@param to iso.Address
---@param method string
---@param params table?
---@param options iso.SendOptions?
---@return boolean accepted
---@return iso.Code? refusal
function iso.post_method(to, method, params, options) end

---A call whose parts can be read. Calling it does what `next` does.
---@class iso.Stream
---@overload fun(): any
local Stream = {}

---Starts a call that takes parts, for a `for` loop. Leaving that loop early cancels the call.
---@param to iso.Address
---@param method string? nil for a port without an interface.
---@param params any
---@param timeout number? For the whole stream. Default: for ever.
---@return iso.Stream stream
---@return nil
---@return nil
---@return iso.Stream closing The same stream, for the loop to close.
function iso.stream(to, method, params, timeout) end

---Suspends until the next part. Raises the call's error after the last.
---@return any part nil at the end. A part that is null is `iso.null`.
function Stream:next() end

---Skips the parts that are left, and returns the handler's result or raises its error.
---@return any
function Stream:result() end

---Cancels the call, and drops the parts that are unread.
function Stream:cancel() end

---Makes an object with a function for each method. That returns the reply, or what `iso.stream` returns.
---@param to iso.Address
---@param timeout number? Default: the limit `call_timeout`, and for a stream none.
---@return table<string, fun(params: table?): any>
function iso.proxy(to, timeout) end

---Suspends, and returns the interface, or nil for a port without one.
---@param to iso.Address
---@param timeout number? Default: the limit `call_timeout`.
---@return iso.Interface?
function iso.describe(to, timeout) end

-- Topics

---@class iso.PublishOptions
---@field retain boolean? Also keep the message as the name's current value. Default: false.
---@field bounce iso.Port? One of the publisher's ports, which gets back each copy that is a dead letter.

---Posts to the subscribers of the name and of every matching pattern, of which there may be none. Raises
---`invalid` if the name is of another kind, or `too_large`, `limit`, `full`, `failed` or `closed`.
---@param name string
---@param message any To be retained or captured, it may hold no port, capability or socket.
---@param options iso.PublishOptions?
---@return true
function iso.publish(name, message, options) end

---Has one of this isolate's ports get the matching retained values, and then what is published later.
---Raises `exists` if the name is of another kind, or if the port has this subscription already.
---@param pattern string A name, in which `*` stands for any run of characters.
---@param port iso.Port
---@return true
function iso.subscribe(pattern, port) end

---Whether the current event's message is a retained value, and not a new post.
---@return boolean
---@return integer? published When the value was published, in milliseconds since 1970.
function iso.is_retained() end

---Suspends, and reads the current values. Raises `too_large` if the isolate's memory does not hold them.
---@param pattern string A name or a pattern.
---@return table<string, any> values By name. A value that is nil appears as `iso.null`.
---@return table<string, integer> published When each was published, in milliseconds since 1970.
function iso.retained(pattern) end

---Suspends, and removes the current values. Subscribers are not told.
---@param pattern string A name or a pattern.
---@return integer count
function iso.clear_retained(pattern) end

-- Queues

---@class iso.EnqueueOptions
---@field key string? 1 to 255 bytes of text. A repeat with the same key gives the first job's id.
---@field delay number? How long after now the job starts, at the earliest.

---Adds a job to a queue, and suspends until it is on disk. Raises `not_found`, `invalid`, `full`, `limit`,
---`failed` or `unreachable`.
---@param name string The queue, or `NAME@NODE`.
---@param message any It may hold no port, capability or socket.
---@param options iso.EnqueueOptions?
---@return integer id For a queue on another node, an id of that node.
function iso.enqueue(name, message, options) end

---Suspends until a job of this node has ended. Raises `failed` if it has failed or was cancelled, or
---`timeout`, `not_found` or `denied`.
---@param id integer
---@param timeout number? Default: for ever.
---@return any result
function iso.wait_job(id, timeout) end

---Cancels a job of this node, and suspends until that is on disk. Raises `invalid` if it is too late.
---@param id integer
function iso.cancel_job(id) end

---The job that is the current event's message; nil for any other message.
---@return integer? id
---@return integer? attempt From 1.
---@return string? queue Only for a captured job, where `iso.addressed()` gives the published name.
function iso.job() end

-- Spawning and control

---An unforgeable value that can be sent and compared.
---@class iso.Capability

---@class iso.Capabilities
---@field pause_capability iso.Capability?
---@field terminate_capability iso.Capability?

---A request without the capability that it needs is ignored.
---@class iso.Handle: iso.Capabilities
---@field id integer? As in `isoport isolates`.
---@field control_port iso.Port
local Handle = {}

---@class iso.SpawnOptions
---@field name string? Default: where the code is.
---@field paused boolean? Start holding the token `pause_capability`. Default: false.
---@field errors_are_fatal boolean? Default: true.
---@field on_exit iso.Port? Gets nil.
---@field on_error iso.Port? Gets `{text, traceback}`.
---@field memory integer|string? Bytes, or a size such as "16MiB". At most the parent's limit.
---@field linked boolean? End with the parent. Default: false.
---@field grants iso.Grants? At most the parent's, which is the default.

---@class iso.Grants
---@field listen string[]?
---@field connect string[]?
---@field files string[]?
---@field store string? A store's name. Giving one needs the grant `admin`.
---@field inspect boolean?
---@field admin boolean?

---Runs `fn(message)` in a new isolate, with a copy of its upvalues and fresh globals.
---@param fn fun(message: any)
---@param message any
---@param options iso.SpawnOptions?
---@return iso.Handle
function iso.spawn(fn, message, options) end

---Runs a script in a new isolate. Suspends until it is compiled.
---@param path string From the calling script's folder.
---@param message any The script's `...`.
---@param options iso.SpawnOptions?
---@return iso.Handle
function iso.spawn_file(path, message, options) end

---Runs `fn(...)` in a new isolate, suspends, and returns its results or raises its error.
---@param fn function
---@param ... any
---@return any ...
function iso.run(fn, ...) end

---Ends this isolate now, with a last message. Nothing can catch it.
---@param port iso.Address?
---@param message any
function iso.exit(port, message) end

---Sets what runs last after `handle:stop()`; nil removes it.
---@param fn function?
function iso.on_stop(fn) end

---Sets what runs before a live reload; nil removes it. Its result is the new code's second argument.
---@param fn (fun(): any)?
function iso.on_reload(fn) end

---Calls one of the daemon's methods, such as "isolates" or "inspect". Needs the grant `inspect` or `admin`.
---@param method string
---@param params table?
---@return any
function iso.service(method, params) end

---@return iso.Handle
function iso.current() end

---Makes a handle from its fields.
---@param control_port iso.Port
---@param capabilities iso.Capabilities?
---@return iso.Handle
function iso.isolate(control_port, capabilities) end

---@return iso.Capability
function iso.capability() end

---Starts no new event until every token is resumed. Needs the pause capability.
---@param token iso.Capability? Default: a new one.
---@return iso.Capability token
function Handle:pause(token) end

---Needs the pause capability.
---@param token iso.Capability
function Handle:resume(token) end

---Needs the terminate capability.
---@param priority iso.Priority? Default: "before_next_event".
function Handle:kill(priority) end

---Has it refuse new messages, finish its backlog, run its `on_stop` and exit. Needs the terminate capability.
function Handle:stop() end

---@param port iso.Port
---@param response any
---@param priority iso.Priority? Default: "immediate".
function Handle:ping(port, response, priority) end

---Has `port` sent `response` once, when the isolate has ended.
---@param port iso.Port
---@param response any
function Handle:add_exit_listener(port, response) end

---@param port iso.Port
function Handle:remove_exit_listener(port) end

---Has `port` sent `{text, traceback}` for each uncaught error.
---@param port iso.Port
function Handle:add_error_listener(port) end

---@param port iso.Port
function Handle:remove_error_listener(port) end

---Needs the terminate capability.
---@param flag boolean
function Handle:set_errors_fatal(flag) end

-- Descriptors

---A file descriptor that came in a message. A script can send it on, or close it.
---@class iso.Descriptor
---@field is_open boolean
local Descriptor = {}

---Closes this value. A message that holds the descriptor keeps it open.
function Descriptor:close() end

-- Timers

---@class iso.Timer
---@field tick integer The periods that had passed at its last callback.
---@field active boolean
local Timer = {}

function Timer:cancel() end

---@param ms number
---@param fn fun(timer: iso.Timer)
---@return iso.Timer
function iso.timer(ms, fn) end

---Keeps its rate. Missed periods give one callback.
---@param ms number
---@param fn fun(timer: iso.Timer)
---@return iso.Timer
function iso.periodic(ms, fn) end

---Suspends this event.
---@param ms number
function iso.sleep(ms) end

---@return number milliseconds Monotonic.
function iso.now() end

---@return number milliseconds Since 1970.
function iso.time() end

---Runs `fn` when the current event ends or suspends, before any other event.
---@param fn function
function iso.microtask(fn) end

-- Futures

---Wherever a callback returns a future, that one is waited for.
---@class iso.Future
local Future = {}

---Suspends, and returns the value or raises the error.
---@return any
function Future:await() end

---@param fn fun(value: any): any
---@return iso.Future
function Future:next(fn) end

---@param fn fun(error: any, traceback: string): any
---@return iso.Future
function Future:catch(fn) end

---Runs `fn` either way, and passes the outcome on.
---@param fn function
---@return iso.Future
function Future:finally(fn) end

---@class iso.Completer
---@field future iso.Future
local Completer = {}

---@param value any
function Completer:complete(value) end

---@param error any
function Completer:fail(error) end

---The same as `iso.delayed(0, fn)`.
---@param fn fun(): any
---@return iso.Future
function iso.future(fn) end

---@param ms number
---@param fn (fun(): any)?
---@return iso.Future
function iso.delayed(ms, fn) end

---@return iso.Completer
function iso.completer() end

---Waits for all, then gives the list of their values, or the first error.
---@param futures iso.Future[]
---@return iso.Future
function iso.all(futures) end

---Gives the first outcome.
---@param futures iso.Future[]
---@return iso.Future
function iso.any(futures) end

-- Zones

---@class iso.Zone
---@field parent iso.Zone?
local Zone = {}

---Passes a hook's call up to the enclosing zones.
---@class iso.ZoneParent
---@field print fun(self, zone: iso.Zone, line: string)
---@field create_timer fun(self, zone: iso.Zone, ms: number, fn: function): iso.Timer
---@field create_periodic fun(self, zone: iso.Zone, ms: number, fn: function): iso.Timer
---@field schedule_microtask fun(self, zone: iso.Zone, fn: function)
---@field register_callback fun(self, zone: iso.Zone, fn: function): function
---@field run fun(self, zone: iso.Zone, fn: function): ...
---@field fork fun(self, zone: iso.Zone, spec: iso.ZoneSpec): iso.Zone

---@class iso.ZoneSpec
---@field values table? These shadow the parent's.
---@field on_error fun(error: any, traceback: string)? Takes uncaught errors, in the parent zone.
---@field print fun(parent: iso.ZoneParent, zone: iso.Zone, line: string)?
---@field create_timer (fun(parent: iso.ZoneParent, zone: iso.Zone, ms: number, fn: function): iso.Timer)?
---@field create_periodic (fun(parent: iso.ZoneParent, zone: iso.Zone, ms: number, fn: function): iso.Timer)?
---@field schedule_microtask fun(parent: iso.ZoneParent, zone: iso.Zone, fn: function)?
---@field register_callback (fun(parent: iso.ZoneParent, zone: iso.Zone, fn: function): function)?
---@field run (fun(parent: iso.ZoneParent, zone: iso.Zone, fn: function): ...)?
---@field fork (fun(parent: iso.ZoneParent, zone: iso.Zone, spec: iso.ZoneSpec): iso.Zone)?

---Runs `fn` in a new child of the current zone.
---@param fn function
---@param spec iso.ZoneSpec?
---@return any ... What `fn` returns; nothing if `spec.on_error` took its error.
function iso.run_zoned(fn, spec) end

---@return iso.Zone current
function iso.zone() end

---@param key any
---@return any value From the nearest zone that has one.
function Zone:get(key) end

---@param spec iso.ZoneSpec?
---@return iso.Zone
function Zone:fork(spec) end

---Runs `fn(...)` in this zone. Its error goes to the caller.
---@param fn function
---@param ... any
---@return any ...
function Zone:run(fn, ...) end

-- Values (docs/lua-values.md)

---Null inside an array or a map.
---@type lightuserdata
iso.null = nil

---Marks a table to be sent as an array.
---@generic T: table
---@param list T?
---@return T
function iso.array(list) end

---Marks a table to be sent as a map.
---@generic T: table
---@param entries T?
---@return T
function iso.map(entries) end

---Immutable binary data. `tostring` gives it as a string.
---@class iso.Bytes
---@operator len: integer
---@field sub fun(self, first: integer, last: integer?): iso.Bytes

---@param data string|iso.Bytes
---@return iso.Bytes
function iso.bytes(data) end

---A msgpack ext value.
---@class iso.Ext
---@field type integer
---@field data string

---@param type integer
---@param data string|iso.Bytes
---@return iso.Ext
function iso.ext(type, data) end

---An integer above `math.maxinteger`.
---@class iso.Uint64
---@field bits integer

---@param value integer|string
---@return integer|iso.Uint64
function iso.uint64(value) end

---As `type`, but also "array", "map", "null", "bytes", "port", "error" and so on.
---@param value any
---@return string
function iso.type(value) end

iso.json = {}

---@param value any
---@return string
function iso.json.encode(value) end

---@param text string|iso.Bytes
---@return any
function iso.json.decode(text) end

return iso
