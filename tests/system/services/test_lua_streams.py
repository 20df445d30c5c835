"""Streams in Lua: emitting, reading, cancelling, and what they do to stops, reloads, stores and jobs."""

import re
import signal

import pytest

import wire
from build_tree import SOURCE
from lua_case import LuaTest
from net_case import NetTest
from store_case import StoreTest
from supervision_case import SupervisionTest

# `serve{name = handler}` serves streaming methods as "s", beside a method `ping`.
SERVE = """
    local function serve(handlers, keep_alive)
      local methods = {ping = {handler = function() return "pong" end}}
      for name, handler in pairs(handlers) do methods[name] = {streams = true, handler = handler} end
      iso.serve("s", {methods = methods}, {keep_alive = keep_alive or false, errors_are_fatal = true})
    end
    local big = ("x"):rep(300000)
"""


class Reading(LuaTest):
    @pytest.mark.asan
    def test_a_stream_outlives_the_collected_event_that_started_its_future(self):
        self.check(SERVE + """
    serve{count = function() for i = 1, 3 do iso.emit(i) end end}
    local port, stream = iso.port(nil, {keep_alive = false}), nil
    iso.register("desk", port)
    iso.microtask(function()
      port:receive()
      iso.future(function()
        local started = iso.stream("s", "count")
        print(started:next())  --> 1
        stream = started
      end)
      iso.completer().future:await()
    end)
    iso.send("desk", 1)
    repeat iso.sleep(1) until stream
    -- New events take the places of those that have ended, and so drop what those still refer to.
    for _ = 1, 3 do iso.all{iso.delayed(0), iso.future(iso.method)}:await(); collectgarbage() end
    print(stream:next(), stream:result())  --> 2 nil
        """)

    @pytest.mark.asan
    def test_parts_results_and_errors(self):
        self.check(SERVE + """
    serve{
      values = function() iso.emit(nil); iso.emit(false); iso.emit{1}; return "end" end,
      broken = function() iso.emit(1); iso.fail("Broken", "it broke") end,
      many = function() for i = 1, 50000 do iso.emit(i) end return "all" end,
      silent = function() repeat iso.sleep(1) until iso.is_cancelled() end,
    }
    for part in iso.stream("s", "values") do print(iso.type(part)) end  --> null
                                                                        --> boolean
                                                                        --> array
    local stream = iso.stream("s", "broken")
    print(stream:next())                  --> 1
    try(stream.next, stream)              --> failed: Broken: it broke
    try(stream.result, stream)            --> failed: Broken: it broke
    local count = 0
    stream = iso.stream("s", "many")
    for n in stream do count = count + 1; assert(n == count) end
    print(count, stream:next(), stream:result(), iso.stream("s", "many"):result())  --> 50000 nil all all
    stream = iso.stream("s", "ping")
    print(stream:next(), stream:result()) --> nil pong
    print(select(2, pcall((iso.stream("s", "silent", nil, 1)))).code)               --> timeout

    stream = iso.stream("s", "silent")
    local waiting = iso.future(function() return stream:next() end)
    iso.sleep(0)
    try(stream.next, stream)   --> invalid: stream:next: another event is waiting for this stream
    stream:cancel()
    print(waiting:await())     --> nil
    try(stream.result, stream) --> closed: stream:result: the stream was cancelled before it ended
        """)

    @pytest.mark.asan
    def test_leaving_a_loop_or_dropping_a_stream_cancels_it_and_ends_the_handler_quietly(self):
        self.check(SERVE + """
    local function spin()
      local _ <close> = setmetatable({}, {__close = function() inbox:send(iso.is_cancelled()) end})
      while true do iso.emit(1) end
    end
    serve{
      spin = spin,
      coroutine = function() coroutine.wrap(spin)() end,
      future = function() return iso.future(function() end):next(spin) end,
      unawaited = function() iso.microtask(spin); repeat iso.sleep(1) until iso.is_cancelled() end,
      zoned = function()
        iso.run_zoned(function() iso.future(spin) end, {on_error = print})
        repeat iso.sleep(1) until iso.is_cancelled()
      end,
    }
    for _, method in ipairs{"spin", "coroutine", "future", "unawaited", "zoned"} do
      for _ in iso.stream("s", method) do break end
      assert(inbox:receive())
    end
    try(function() for _ in iso.stream("s", "spin") do error("left", 0) end end)  --> left
    print(inbox:receive())                   --> true
    iso.stream("s", "spin"):next()
    iso.sleep(0)
    collectgarbage()
    print(inbox:receive())                   --> true
    print(iso.call_method("s", "ping"))      --> pong
        """)
        self.assertEqual(self.daemon.log, "")

    @pytest.mark.asan
    def test_parts_that_wait_for_room_keep_their_values_and_their_order(self):
        self.check(SERVE + """
    local emitted = 0
    serve{fill = function()
      local part, emits = {}, {}
      for i = 1, 20 do
        emits[i] = iso.future(function()
          part.n, part.bytes, part.text = i, iso.bytes(i % 3 == 0 and "small" or big), ("y"):rep(i)
          iso.emit(part)
          emitted = emitted + 1
        end)
      end
      iso.future(function() part.n, part.bytes = nil, nil; collectgarbage(); inbox:send(emitted) end)
      iso.all(emits):await()
    end}
    local stream, count = iso.stream("s", "fill"), 0
    print(inbox:receive() <= 4, iso.call_method("s", "ping"))  --> true pong
    for part in stream do
      count = count + 1
      assert(part.n == count and #part.bytes == (count % 3 == 0 and 5 or #big) and #part.text == count)
    end
    print(count)                                               --> 20
        """)

    def test_an_emit_needs_an_open_call_that_takes_parts(self):
        self.check("""
            iso.serve("s", {methods = {
              plain = {handler = function() iso.emit(1) end},
              late = {streams = true, handler = function()
                iso.timer(0, function() inbox:send(select(2, pcall(iso.emit, 1)).message) end)
              end}}}, {keep_alive = false})
            try(iso.call_method, "s", "plain")
            --> failed: invalid: iso.emit: the method "plain" cannot emit, since it is not declared to stream
            iso.stream("s", "late"):result()
            print(inbox:receive())
            --> iso.emit: the call has been answered; its handler must wait for whatever emits to it
        """)

    def test_a_call_that_is_taken_with_receive_can_emit(self):
        self.check("""
            local port = iso.port()
            iso.future(function()
              local to, reply = port:receive()
              iso.emit(to)
              iso.future(function() iso.emit(to + 1); reply("done") end)
              port:receive()
              inbox:send(select(2, pcall(function() while true do iso.emit(0) end end)).code)
            end)
            local stream = iso.stream(port, nil, 1)
            print(stream:next(), stream:next(), stream:result())  --> 1 2 done
            for _ in iso.stream(port) do break end
            print(inbox:receive())                                --> closed
            port:close()
        """)

    def test_a_part_that_does_not_fit_fails_the_stream_and_an_unread_stream_keeps_nothing_alive(self):
        self.check(SERVE + """
    serve{wide = function()
      local part = {}
      for i = 1, 100000 do part[i] = {} end
      while true do iso.emit(part) end
    end}
    iso.spawn(function()
      KEPT = iso.stream("s", "wide")
      inbox:send(select(2, pcall((iso.stream("s", "wide")))).code)
    end, nil, {memory = "2MiB", on_exit = inbox})
    print(inbox:receive(), inbox:receive())  --> too_large nil
        """)

    def test_neither_a_spinning_emitter_nor_its_reader_starves_other_mail(self):
        self.start_daemon(event_time="2s")
        self.check(SERVE + """
    iso.spawn(function()
      serve({spin = function() while true do iso.emit(1); for _ = 1, 2000 do end end end,
             flood = function() while true do iso.emit(1) end end}, true)
    end, nil, {linked = true})
    iso.lookup("s", true)
    for method, work in pairs{spin = 0, flood = 2000} do
      local pings = 0
      iso.future(function() for i = 1, 5 do iso.call_method("s", "ping"); pings = i end end)
      for _ in iso.stream("s", method) do
        for _ = 1, work do end
        if pings == 5 then break end
      end
    end
    print("served")  --> served
        """)

    def test_open_streams_do_not_count_against_the_limit_events(self):
        self.start_daemon(events=2)
        self.check(SERVE + """
    serve{fill = function() for _ = 1, 8 do iso.emit(big) end return "done" end}
    local streams = {}
    for i = 1, 6 do streams[i] = iso.stream("s", "fill") end
    print(iso.call_method("s", "ping"), streams[6]:result(), streams[1]:result())  --> pong done done
        """)

    def test_a_stream_that_cannot_wait_for_room_fails_and_the_service_goes_on(self):
        self.start_daemon(requests=4)
        self.spawn(self.connect(), SERVE + """
    serve({fill = function() while true do iso.emit(("x"):rep(600000)) end end}, true)
        """)
        for _ in range(5):
            reader = self.connect()
            id = reader.start_call("s", None, method="fill", stream=True)
            reader.next_part(id)
            self.assertEqual(reader.call("s", None, method="ping"), "pong")
        self.assertEqual(reader.result(id).code, "limit")


EMITTERS = 'local iso = require "isoport"' + SERVE + """
    serve({
      spin = function() while true do iso.emit(1); for _ = 1, 100000 do end end end,
      wait = function() while true do iso.emit(big) end end,
      sleep = function() iso.emit(1); iso.sleep(1e9) end,
      backlog = function()
        local port <close> = iso.port()
        for _ = 1, 20 do port:send(big) end
        while true do iso.emit(port:receive()) end
      end,
    }, true)
    iso.register("relay", iso.port(function(pause)
      for _ in iso.stream("source", "count", {}) do iso.send("inbox", 1); iso.sleep(pause) end
    end))
    local port = iso.port()
    iso.register("loop", port)
    iso.future(function()
      while true do
        local _, reply = port:receive()
        pcall(function() while true do iso.emit(big) end end)
        if reply then reply() end
      end
    end)
"""


class OnCancel(LuaTest):
    @pytest.mark.asan
    def test_the_function_runs_once_for_a_cancelled_call_and_never_for_an_answered_one(self):
        self.check(SERVE + """
    local function tell(word) iso.on_cancel(function() inbox:send(word) end) end
    serve{
      answered = function() tell "wrong" end,
      twice = function() tell "one"; tell "two"; iso.emit(0); iso.completer().future:await() end,
      late = function() iso.emit(0); repeat iso.sleep(1) until iso.is_cancelled(); tell "late" end,
      zoned = function()
        iso.run_zoned(function() iso.on_cancel(function() error("zone", 0) end) end,
                      {on_error = function(e) inbox:send(e) end})
        while true do iso.emit(0) end
      end,
      port = function()
        local port = iso.port()
        local _ <close> = setmetatable({}, {__close = function() inbox:send("ended") end})
        iso.on_cancel(function() port:close() end)
        iso.emit(0)
        port:receive()
      end,
    }
    tell "no call"
    iso.stream("s", "answered"):result()
    for _, method in ipairs{"late", "zoned", "port", "twice"} do
      for _ in iso.stream("s", method) do break end
      print((inbox:receive()))   --> late
    end                          --> zone
                                 --> ended
                                 --> one
    print((inbox:receive()))     --> two
    local plain = iso.port(function()
      local done = iso.completer()
      iso.on_cancel(function() done:complete() end)
      done.future:await()
      inbox:send("plain")
    end, {keep_alive = false})
    print(select(2, pcall(iso.call, plain, 1, 300)).code, (inbox:receive()))  --> timeout plain
    try(iso.on_cancel, 1)  --> invalid: iso.on_cancel: argument 1 (fn) must be a function, not 1
        """)
        self.assertEqual(self.daemon.log, "")

    def test_the_manuals_watchers_end_when_their_readers_go(self):
        manual = (SOURCE / "docs/lua.md").read_text()
        source = re.search(r"### Watching for changes.*?```lua\n(.*?)```", manual, re.DOTALL)[1]
        self.cli_output("spawn", self.write_file("door.lua", source))
        client, leaver = self.connect(), self.connect()
        id = client.start_call("door", None, method="watch", stream=True)
        self.assertEqual(client.next_part(id), "watching")
        ports = len(self.rows("ports"))
        for other in [leaver.start_call("door", None, method="watch", stream=True) for _ in range(200)]:
            leaver.next_part(other)
        leaver.close()
        self.wait_until(lambda: len(self.rows("ports")) == ports, "the watchers' ports to close")
        client.call("door", {"is_open": True}, method="set")
        self.assertEqual((client.next_part(id), client.request("events")), (True, []))


class Ending(SupervisionTest):
    """Each test opens streams of every kind, none of which would end by itself."""

    def setUp(self):
        super().setUp()
        self.write_lua(EMITTERS, "svc.lua")
        self.client = self.start_service(limits={"stop_timeout": "10m"}, provides=["s", "relay", "loop"],
                                         restart="never")
        self.streams = [self.client.start_call("s", None, method=method, stream=True)
                        for method in ("spin", "wait", "sleep", "backlog")]
        self.streams.append(self.client.start_call("loop", None, stream=True))
        for id in self.streams:
            self.client.next_part(id)

    def read_in_handlers(self):
        """Returns two calls. The handler of one waits for a part, and that of the other has many unread."""
        self.source = source = self.connect()
        source.request("register", name="source", port=source.open(),
                       interface={"methods": {"count": {"streams": True}}})
        self.client.open("inbox")
        calls = []
        for pause, parts in (0, 1), (50, 5000):
            calls.append(self.client.start_call("relay", pause, timeout_ms=wire.FOREVER))
            source.write(wire.frame(wire.PART, source.receive().call, 1) * parts)
            self.client.receive()
        return calls

    def assert_all_closed(self, relays):
        self.assertEqual([self.client.result(id).code for id in self.streams], ["closed"] * len(self.streams))
        for id in relays:
            self.assertIn("closed: iso.stream", self.client.result(id).error["message"])

    def test_a_stop(self):
        relays = self.read_in_handlers()
        self.client.post("loop", None)
        self.control("stop")
        self.assert_all_closed(relays)
        self.wait_until(lambda: not self.rows("isolates", name="svc", state="stopping"))

    @pytest.mark.tsan
    def test_a_live_reload(self):
        relays = self.read_in_handlers()
        self.observer.request("reload_isolate", name="svc", timeout_ms=wire.FOREVER)
        self.assert_all_closed(relays)
        self.assertEqual(self.client.call("s", None, method="ping"), "pong")

    def test_the_daemons_stop(self):
        self.read_in_handlers()
        self.daemon.send_signal(signal.SIGTERM)
        self.assertEqual([self.client.result(id).code for id in self.streams], ["closed"] * len(self.streams))
        self.client.close()
        self.source.close()
        self.assertEqual(self.daemon.wait(), 0)

    def test_a_cancellation_leaves_no_trace_and_inspect_shows_who_waits_for_room(self):
        def inspect():
            return self.observer.request("inspect", name="svc")

        line = EMITTERS[:EMITTERS.index("wait = ")].count("\n") + 1
        self.wait_until(lambda: f"svc.lua:{line}:" in str(inspect()["stacks"]))
        self.client.close()
        self.wait_until(lambda: len(inspect()["stacks"]) == 2, "all but the sleeper and the loop to end")
        self.assertIsNone(inspect().get("last_error"))
        # The method `backlog` closes a port that has messages.
        self.assertEqual([line for line in self.daemon.log.splitlines() if "dead letters" not in line], [])


FUTURES = """
    local iso = require "isoport"
    local function read(label)
      local _, err = pcall(function()
        for _ in iso.stream("source", "count", {}) do iso.send("inbox", label) end
      end)
      return err and err.code
    end
    local function read_in_future(label)
      return iso.delayed(0):next(function() return iso.future(function() return read(label) end) end)
    end
    iso.register("returns", iso.port(read_in_future))
    iso.register("awaits", iso.port(function(label) read_in_future(label):await() end))
    local port = iso.port()
    iso.register("loop", port)
    iso.future(function()
      while true do read_in_future((port:receive())):await() end
    end)

    local desk = iso.port()
    iso.register("defers", desk)
    iso.future(function()
      while true do
        local label, reply = desk:receive()
        read_in_future(label):next(reply)
      end
    end)

    -- These two handlers end while their streams are being read.
    local released = iso.completer()
    local function leave_reader(message)
      if message and message.label then read_in_future(message.label) else released:complete() end
      released.future:await()
    end
    iso.register("leaves", iso.port(leave_reader))
    iso.serve("s", {methods = {leave = {params = {label = "string?"}, handler = leave_reader}}})
"""


class Futures(SupervisionTest):
    """A future that reads a stream belongs to the handler that started it, for as long as that runs."""

    def setUp(self):
        super().setUp()
        self.write_lua(FUTURES, "svc.lua")
        self.client = self.start_service(limits={"stop_timeout": "10m"}, restart="never",
                                         provides=["returns", "awaits", "loop", "defers", "leaves", "s"])
        self.client.open("inbox")
        self.source = self.connect()
        self.source.request("register", name="source", port=self.source.open(),
                            interface={"methods": {"count": {"streams": True}}})

    def feed(self, call):
        self.source.send(wire.PART, call.call, 1)
        self.client.receive()
        return call

    def read_in_futures(self, *names):
        ids = []
        for name in "returns", "defers":
            ids.append(self.client.start_call(name, "call", timeout_ms=wire.FOREVER))
            self.feed(self.source.receive())
        for name in names:
            self.client.post(name, "post")
            self.feed(self.source.receive())
        return ids

    def test_a_stop(self):
        ids = self.read_in_futures("awaits")
        self.control("stop")
        self.assertEqual([self.client.value(id) for id in ids], ["closed"] * 2)
        self.wait_until(lambda: not self.rows("isolates", name="svc", state="stopping"))

    @pytest.mark.asan
    def test_a_live_reload(self):
        ids = self.read_in_futures("awaits", "loop")
        self.observer.request("reload_isolate", name="svc", timeout_ms=wire.FOREVER)
        self.assertEqual([self.client.value(id) for id in ids], ["closed"] * 2)

    def test_a_reload_that_fails_leaves_the_streams_of_handlers_that_have_ended(self):
        ids, streams = [], []
        for to, options in ("leaves", {}), ("s", {"method": "leave"}):
            ids.append(self.client.start_call(to, {"label": to}, **options))
            streams.append(self.feed(self.source.receive()))
        self.client.call("leaves", None)
        for id in ids:
            self.client.value(id)
        self.write_lua("error('broken')", "svc.lua")
        with self.refused("failed", "broken"):
            self.observer.request("reload_isolate", name="svc")
        for call in streams:
            self.feed(call)


class Sockets(NetTest):
    @pytest.mark.asan
    def test_a_socket_in_a_part_that_waits_for_room_moves_to_the_reader(self):
        self.check("""
            local near, far = pair()
            iso.serve("s", {methods = {give = {streams = true, handler = function()
              iso.emit(("x"):rep(2000000))
              iso.emit(far)
            end}}}, {keep_alive = false})
            near:write("hello\\n")
            print(iso.run(function()
              local stream = iso.stream("s", "give")
              stream:next()
              local socket <close> = stream:next()
              return socket:read_line()
            end), far.closed)  --> hello true
            near:close()
        """)


class Stores(StoreTest):
    def test_a_streams_result_follows_its_writes(self):
        client = self.start_interpreter()
        id = client.start_call("svc", 'store.set("a", 1); iso.emit(1); return "stored"', stream=True)
        self.assertEqual((client.next_part(id), client.value(id), self.stored()), (1, "stored", {"a": 1}))

    def test_progress_commits_nothing_and_a_cancelled_job_ends_quietly(self):
        client = self.connect()
        client.request("queue_create", name="work")
        self.spawn_with_store("""
            iso.register("work", iso.port(function(m)
              store.set(m, true)
              while m == "endless" do iso.emit("halfway") end
            end, {errors_are_fatal = true}), "pool")
        """)
        id = client.request("enqueue", name="work", message="endless")
        self.wait_until(lambda: client.request("job", id=id).get("progress") == "halfway")
        client.request("job_cancel", id=id)
        id = client.request("enqueue", name="work", message="short")
        self.assertEqual(client.request("job", id=id, wait_ms=wire.FOREVER)["state"], "done")
        self.assertEqual(self.stored(), {"short": True})
        self.assertIsNone(client.request("inspect", name="svc").get("last_error"))
