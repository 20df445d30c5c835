"""What errors and tracebacks tell a script's author."""

from lua_case import LuaTest

MISUSES = {
    "iso.port(1)": "iso.port: argument 1 (handler) must be a function, not 1",
    "iso.port(nil, { serial = 1 })": "iso.port: option 'serial' must be a boolean, not 1",
    "iso.port(nil, { lable = 'x' })":
        "iso.port: unknown option 'lable'; the options are label, keep_alive, serial, errors_are_fatal",
    "iso.port(nil, { label = '\\xff' })": "iso.port: option 'label' must be UTF-8 text of at most 255 bytes",
    "inbox.send('x')": "port:send: self must be a port, not a string",
    "inbox:send(1, 2)": "port:send: argument 2 (options) must be a table, not 2",
    "inbox:listen()": "port:listen: argument 1 (handler) must be a function, not nothing",
    "inbox:receive('1')": "port:receive: argument 1 (timeout) must be a number, not a string",
    "inbox:call(1, -2)":
        "port:call: argument 2 (timeout) must be 0 or more milliseconds, or math.huge, not -2",
    "iso.send(nil, 1)": "iso.send: argument 1 (to) must be a port, a port id or a name, not nil",
    "iso.call({}, 1)": "iso.call: argument 1 (to) must be a port, a port id or a name, not a table",
    "iso.register('a', 'b')": "iso.register: argument 2 (port) must be a port, not a string",
    "iso.lookup(1)": "iso.lookup: argument 1 (name) must be a string, not 1",
    "iso.watch(inbox)": "iso.watch: argument 2 (listener) must be a port, not nothing",
    "iso.spawn('a.lua')": "iso.spawn: argument 1 (fn) must be a function, not a string",
    "iso.spawn(type, nil, { on_exit = type })": "iso.spawn: option 'on_exit' must be a port, not a function",
    "iso.spawn(type, nil, { memory = 'lots' })":
        "iso.spawn: option 'memory' must be a number of bytes above 0, or a size such as \"16MiB\"",
    "iso.spawn_file(type)": "iso.spawn_file: argument 1 (path) must be a string, not a function",
    "iso.run()": "iso.run: argument 1 (fn) must be a function, not nothing",
    "iso.exit(true)": "iso.exit: argument 1 (port) must be a port, a port id or a name, not a boolean",
    "iso.isolate({})": "iso.isolate: argument 1 (control_port) must be a port, not a table",
    "iso.on_stop(1)": "iso.on_stop: argument 1 (fn) must be a function, not 1",
    "iso.current().kill()": "handle:kill: self must be an isolate's handle, not nothing",
    "iso.current():kill('now')":
        'handle:kill: argument 1 (priority) must be "immediate" or "before_next_event", not "now"',
    "iso.current():resume(1)": "handle:resume: argument 1 (token) must be a capability, not 1",
    "iso.current():set_errors_fatal()":
        "handle:set_errors_fatal: argument 1 (flag) must be a boolean, not nothing",
    "iso.timer(type, 1)": "iso.timer: argument 1 (ms) must be a number, not a function",
    "iso.periodic(1)": "iso.periodic: argument 2 (fn) must be a function, not nothing",
    "iso.sleep(0 / 0)": "iso.sleep: argument 1 (ms) must be a number, not NaN",
    "iso.microtask()": "iso.microtask: argument 1 (fn) must be a function, not nothing",
    "iso.delayed(1, 2)": "iso.delayed: argument 2 (fn) must be a function, not 2",
    "iso.delayed(0):next(1)": "future:next: argument 1 (fn) must be a function, not 1",
    "iso.delayed(0).await()": "future:await: self must be a future, not nil",
    "iso.completer().complete(1)": "completer:complete: self must be a completer, not 1",
    "iso.all(1)": "iso.all: argument 1 (futures) must be a list of futures, not 1",
    "iso.run_zoned(type, { print = 1 })": "iso.run_zoned: option 'print' must be a function, not 1",
    "iso.zone():fork { values = 1 }": "zone:fork: option 'values' must be a table, not 1",
    "iso.run_zoned(print, { print = function(parent, _, line) parent:print(line) end })":
        "parent:print: argument 1 (zone) must be a zone, not a string",
}


class Errors(LuaTest):
    def test_a_misuse_names_the_function_the_argument_and_what_was_expected(self):
        self.check("\n".join(f"try(function() {call} end) --> invalid: {text}"
                             for call, text in MISUSES.items()))

    def test_no_arguments_bring_the_daemon_down(self):
        self.check("""
            iso.spawn(function()
              local port, me = iso.port(type), iso.isolate(iso.port())
              local values = { n = 12, nil, true, -1, 0.5, "", "name", {}, type, port, me, iso.delayed(0),
                coroutine.create(type) }
              local functions = { port.send, port.call, port.listen, port.receive, iso.timer(0, type).cancel }
              for _, method in pairs(getmetatable(me).__index) do functions[#functions + 1] = method end
              for name, fn in pairs(iso) do
                if type(fn) == "function" and name ~= "exit" and name ~= "periodic" then
                  functions[#functions + 1] = fn
                end
              end
              for _, fn in ipairs(functions) do
                for a = 1, values.n do
                  for b = 1, values.n do iso.microtask(function() pcall(fn, values[a], values[b]) end) end
                end
                iso.sleep(0)
              end
              iso.exit(inbox, #functions > 40)
            end, nil, { errors_are_fatal = false, on_exit = inbox })
            print(inbox:receive()) --> true
        """)

    def test_an_error_value_has_a_code_and_a_message_and_prints_as_both(self):
        self.check("""
            local _, e = pcall(iso.call, "nobody")
            print(e.code, tostring(e) == e.code .. ": " .. e.message, e.delivered) --> not_found true false
        """)

    def test_a_traceback_shows_the_scripts_frames_and_no_others(self):
        self.check("""
            local function inner() error("boom") end
            local function outer() inner() end
            for _, start in ipairs {
              function() iso.timer(0, function() outer() end) end,
              function() iso.run_zoned(function() iso.timer(0, function() outer() end) end, {}) end,
              function() iso.delayed(0):next(function() outer() end) end,
            } do
              iso.spawn(start, nil, { on_error = inbox })
              local report = inbox:receive()
              local frames = report[2]:gsub("\\n\\t%S*/", " | "):gsub(": in", "")
              print(#report, report[1]:match("main.lua.*"), frames)
            end
        """ + "".join(
            "--> 2 main.lua:1: boom stack traceback: | main.lua:1 function 'inner'"
            f" | main.lua:2 function 'outer' | main.lua:{line} the function at line {line}\n"
            for line in (4, 5, 6)))

    def test_an_awaited_errors_traceback_starts_where_it_arose(self):
        self.check("""
            local function origin() error("boom") end
            local function middle() iso.future(origin):await() end
            local function outer() iso.future(middle):await() end
            local function handled() pcall(outer) error("other") end
            for _, start in ipairs { outer, handled } do
              iso.spawn(start, nil, { on_error = inbox })
              print((inbox:receive()[2]:gsub("\\n\\t%S*/main.lua:(%d+)[^\\n]*", " %1"):gsub("\\n\\t", " ")))
            end
            --> stack traceback: 1 (awaited in) 2 (awaited in) 3
            --> stack traceback: 4
        """)

    def test_a_script_that_dies_of_an_error_fails_with_its_traceback(self):
        result = self.run_cli("run", self.script("\n\niso.timer(0, function() iso.sleep('x') end)"))
        self.assertEqual(result.returncode, 1)
        self.assertIn("invalid: iso.sleep: argument 1 (ms) must be a number, not a string", result.stderr)
        self.assertIn("main.lua:2: in the function at line 2", result.stderr)

    def test_any_error_object_is_reported(self):
        self.check("""
            for _, raise in ipairs {
              function() error() end,
              function() error("not enough memory", 0) end,
              function() error(setmetatable({}, { __tostring = error })) end,
            } do
              iso.spawn(raise, nil, { on_error = inbox })
              print(inbox:receive()[1])
            end
            --> nil
            --> not enough memory
            --> an error whose __tostring fails
        """)
