"""Ports, names, calls and the order of events, as a script sees them."""

import os

from lua_case import LuaTest


class Ports(LuaTest):
    def test_messages_wait_for_receive_or_listen_and_keep_their_order(self):
        self.check("""
            local port = iso.port()
            for n = 1, 4 do port:send(n) end
            iso.sleep(0)
            print(port:receive())                                   --> 1
            port:send(5)
            port:listen(function(n) inbox:send(n) end)
            print(inbox:receive(), inbox:receive(), inbox:receive(), inbox:receive()) --> 2 3 4 5
            port:close()
        """)

    def test_waiting_messages_count_against_the_mailbox_and_ones_own_is_full_at_once(self):
        self.start_daemon(mailbox_size="16KiB", send_timeout="1h")
        self.check("""
            local count = 0
            while inbox:send(("x"):rep(1000)) do count = count + 1; iso.sleep(0) end
            print(count > 10 and count < 17, inbox:send(("x"):rep(1000))) --> true false full
            inbox:receive() iso.sleep(0)
            print(inbox:send(("x"):rep(1000)))                      --> true
        """)

    def test_receive_times_out_and_loses_nothing(self):
        self.check("""
            try(inbox.receive, inbox, 5)    --> timeout: port:receive: no message came within 5 ms
            try(inbox.receive, inbox, 0)    --> timeout: port:receive: no message came within 0 ms
            inbox:send("queued")
            print(inbox:receive(0))         --> queued
        """)

    def test_receivers_are_served_in_turn_and_told_of_a_close(self):
        self.check("""
            local port = iso.port()
            for n = 1, 3 do iso.microtask(function() print(n, select(2, pcall(port.receive, port))) end) end
            port:send("a") port:send("b")
            iso.sleep(0)
            port:close()
            --> 1 a
            --> 2 b
            --> 3 closed: port:receive: the port was closed while waiting
        """)

    def test_only_the_owner_listens_receives_or_closes(self):
        self.check("""
            iso.run(function()
              for _, method in ipairs { "listen", "receive", "close" } do
                print(select(2, pcall(inbox[method], inbox, print)).code)
              end
            end)
            --> denied
            --> denied
            --> denied
        """)

    def test_a_closed_port_refuses_and_closing_twice_is_harmless(self):
        self.check("""
            local port = iso.port()
            port:close() port:close()
            print(port:send(1))                             --> false closed
            print(select(2, pcall(port.call, port)).code)   --> closed
            print(select(2, pcall(port.receive, port)).code) --> closed
        """)

    def test_equal_ports_are_one_value_and_a_port_in_a_message_can_be_sent_to(self):
        self.check("""
            local seen = { [inbox] = "mine" }
            iso.spawn(function(m) m.port:send { m.port } end, { port = inbox })
            print(seen[inbox:receive()[1]], math.type(inbox.id))    --> mine integer
            iso.send(inbox.id, "by id")
            print(inbox:receive())                                  --> by id
        """)

    def test_send_copies_the_message_at_once(self):
        self.check("""
            local message = { n = 1 }
            print(inbox:send(message))                      --> true
            message.n = 2
            print(inbox:receive().n)                        --> 1
            print(iso.send("nobody", 1))                    --> false not_found
            print(iso.send("nobody", 1, { optional = true })) --> true
        """)

    def test_a_message_whose_port_closes_first_bounces(self):
        self.check("""
            local port = iso.port()
            port:send("lost", { bounce = inbox })
            port:close()
            local note = inbox:receive()
            print(note.to == port, note.reason, note.message) --> true closed lost
        """)

    def test_one_queue_serves_all_ports_and_a_close_drops_only_its_own(self):
        self.check("""
            local ports, order = {}, ""
            for n = 1, 3 do
              ports[n] = iso.port(function(m)
                order = order .. m
                if m == "d" then ports[2]:close() end
              end, { keep_alive = false })
            end
            for n = 0, 8 do ports[n % 3 + 1]:send(string.char(97 + n)) end
            iso.sleep(0)
            print(order) --> abcdfgi
        """)

    def test_a_label_shows_in_the_listing(self):
        self.spawn(self.connect(), 'iso.port(nil, { label = "orders" })')
        self.assertEqual(len(self.rows("ports", label="orders")), 1)

    def test_the_sender_is_that_of_the_current_message_across_a_suspension(self):
        first, second = self.connect(), self.connect()
        self.spawn(first, """
            local both, count = iso.completer(), 0
            iso.register("who", iso.port(function()
              count = count + 1
              if count == 2 then both:complete() end
              both.future:await()
              return { iso.sender() }
            end))
        """)
        calls = [(client, client.start_call("who", None)) for client in (first, second)]
        for client, call in calls:
            self.assertEqual(client.value(call), [client.hello["id"], os.getuid(), os.getpid()])
        self.check("print(iso.sender()) --> nil")


class FullMailboxes(LuaTest):
    limits = {"mailbox_size": "16KiB", "send_timeout": "1h"}

    # A port whose isolate is paused, with a mailbox that is full.
    STALLED = """
            local child = iso.spawn(function(parent)
              local port = iso.port(function(m) if m.say then parent:send(m.say) end return m.say end)
              parent:send(port)
            end, inbox)
            local stalled = inbox:receive()
            local token = child:pause()
            while iso.try_send(stalled, {}) do end
    """

    def test_the_whole_isolate_waits_for_room_and_holds_no_thread(self):
        self.start_daemon(workers=1)
        self.check(self.STALLED + """
            iso.spawn(function(h) iso.sleep(20) iso.isolate(h.control_port, h):resume(token) end,
              { control_port = child.control_port, pause_capability = child.pause_capability })
            iso.timer(0, function() print("timer") end)
            iso.microtask(function() print("microtask") end)
            print(coroutine.wrap(function() return stalled:send { say = "got it" } end)()) --> true
            print(inbox:receive())
            --> microtask
            --> timer
            --> got it
        """)

    def test_try_send_and_places_that_cannot_yield_are_refused_at_once(self):
        self.check(self.STALLED + """
            print(iso.try_send(stalled, {}))                                --> false full
            string.gsub("x", ".", function() print(stalled:send {}) end)    --> false full
        """)

    def test_a_send_gives_full_after_its_timeout(self):
        self.start_daemon(send_timeout="20ms")
        self.check(self.STALLED + """
            for _, options in ipairs { { timeout = 30 }, {} } do
              local began = iso.now()
              local ok, code = stalled:send({}, options)
              print(ok, code, iso.now() - began >= (options.timeout or 0))
            end
            --> false full true
            --> false full true
        """)

    def test_a_call_waits_for_room_too(self):
        self.check(self.STALLED + """
            print(select(2, pcall(stalled.call, stalled, {}, 10)).delivered) --> false
            iso.spawn(function(h) iso.sleep(10) iso.isolate(h.control_port, h):resume(token) end,
              { control_port = child.control_port, pause_capability = child.pause_capability })
            print(stalled:call({ say = "answer" }, math.huge))               --> answer
        """)

    def test_a_cycle_of_waits_is_refused_at_once(self):
        self.check("""
            local function flood(names)
              iso.register(names[1], iso.port())
              local peer, ok, code = iso.lookup(names[2], true), true, nil
              while ok do ok, code = peer:send(("x"):rep(500)) end
              iso.exit(inbox, code)
            end
            iso.spawn(flood, { "a", "b" }) iso.spawn(flood, { "b", "a" })
            print(inbox:receive(), inbox:receive()) --> full closed
        """)

    def test_a_fast_sender_loses_nothing_and_keeps_its_order(self):
        self.check("""
            iso.spawn(function(parent) for n = 1, 5000 do assert(parent:send(n)) end end, inbox)
            for n = 1, 5000 do assert(inbox:receive() == n) end
            print("in order") --> in order
        """)

    def test_timers_replies_and_death_notices_arrive_once_with_the_mailbox_full(self):
        self.check("""
            local heard = {}
            local function hear(what) heard[#heard + 1] = what end
            local notices = iso.port(function(m) hear(m.reason or m) end, { keep_alive = false })
            local child = iso.spawn(function(p) p:send(iso.port(function(m) return m end)) end, inbox)
            local echo = inbox:receive()
            iso.watch(echo, notices)
            child:add_exit_listener(notices, "exit")
            iso.sleep(0)
            while inbox:send(nil) do end
            iso.timer(0, function() hear("zero") end)
            iso.timer(1, function() hear("timer") end)
            iso.sleep(2)
            hear(echo:call("reply"))
            child:kill("immediate")
            iso.sleep(2)
            print(table.concat(heard, " ")) --> zero timer reply killed exit
        """)


class Calls(LuaTest):
    limits = {"call_timeout": "1h"}

    def test_the_reply_is_what_the_handler_returns_or_its_futures_value(self):
        self.check("""
            local port = iso.port(function(n)
              if n == 1 then return n, "dropped" end
              if n == 2 then iso.sleep(1) return n end
              if n == 3 then return iso.delayed(1, function() return n end) end
            end)
            iso.register("numbers", port)
            print(port:call(1), iso.call("numbers", 2), iso.call(port, 3), port:call(4)) --> 1 2 3 nil
            port:close()
        """)

    def test_a_handlers_error_goes_to_the_caller_and_is_not_fatal(self):
        self.check("""
            iso.spawn(function(parent)
              parent:send(iso.port(function(m)
                if m == "text" then error("boom", 0) end
                if m == "table" then error { message = "no stock", item = 7 } end
                if m == "future" then return iso.future(function() error("later", 0) end) end
                return m == "function" and print or m
              end))
            end, inbox, { on_error = inbox })
            local port = inbox:receive()
            try(port.call, port, "text")                                --> failed: boom
            try(port.call, port, "future")                              --> failed: later
            local _, e = pcall(port.call, port, "table")
            print(e.code, e.message, e.data.item, e.delivered)          --> failed no stock 7 true
            print(select(2, pcall(port.call, port, "function")).code)   --> failed
            print(port:call("alive"), (pcall(inbox.receive, inbox, 0))) --> alive false
        """)

    def test_a_late_reply_does_not_answer_the_next_call(self):
        self.check("""
            local late = iso.completer()
            local port = iso.port(function(m) return m == "slow" and late.future or m end)
            print(select(2, pcall(port.call, port, "slow", 5)).code)    --> timeout
            late:complete("stale")
            print(port:call("fresh"))                                   --> fresh
            port:close()
        """)

    def test_receive_gives_a_call_a_reply_function_that_works_once(self):
        self.check("""
            iso.microtask(function()
              local m, reply = inbox:receive()
              reply(m + 1)
              try(reply, 0)                 --> invalid: reply: this call has been answered already
              select(2, inbox:receive())(nil, "refused")
              inbox:receive()
              iso.timer(0, function() collectgarbage() end)
            end)
            print(inbox:call(1))            --> 2
            try(inbox.call, inbox)          --> failed: refused
            try(inbox.call, inbox)
            --> failed: the callee received the call and dropped its reply function
        """)

    def test_exit_error_and_kill_each_end_running_and_queued_calls_with_closed(self):
        endings = ["iso.exit()", 'error("boom")', 'iso.current():kill("immediate")', "iso.current():kill()"]
        for ending in endings:
            with self.subTest(ending):
                self.check("""
                    iso.spawn(function(parent)
                      local port = iso.port(function() iso.sleep(math.huge) end, { serial = true })
                      parent:send { port, iso.port(function() %s end) }
                    end, inbox)
                    local ports = inbox:receive()
                    for _ = 1, 2 do
                      iso.microtask(function()
                        local _, e = pcall(iso.call, ports[1])
                        inbox:send(e.code .. " " .. tostring(e.delivered))
                      end)
                    end
                    iso.sleep(0)
                    ports[2]:send()
                    local ends = { inbox:receive(), (inbox:receive()) }
                    table.sort(ends)
                    print(table.concat(ends, ", ")) --> closed false, closed true
                """ % ending, unreceived_errors=ending.count("error"))

    def test_a_client_that_disconnects_ends_a_scripts_call_with_closed(self):
        callee = self.connect()
        callee.open("callee")
        caller = self.start_cli("run", self.script('print(select(2, pcall(iso.call, "callee")).code)'))
        callee.receive()
        callee.close()
        self.assertEqual((caller.wait(), caller.lines), (0, ["closed"]))


class Events(LuaTest):
    def test_a_suspended_event_lets_others_run(self):
        for suspension in ["iso.sleep(1)", "iso.future(type):catch(type):await()", "echo:call()",
                           "pcall(inbox.receive, inbox, 1)", "iso.lookup('none', 1)", "iso.run(os.time)"]:
            with self.subTest(suspension):
                self.check("""
                    local echo = iso.port(function() end, { keep_alive = false })
                    iso.timer(0, function() print("other") end)     --> other
                    %s
                    print("resumed")                                --> resumed
                """ % suspension)

    def test_a_serial_port_takes_its_next_message_only_when_the_last_is_done(self):
        self.check("""
            for _, serial in ipairs { true, false } do
              local order = ""
              local port = iso.port(function(n)
                order = order .. "<" .. n
                iso.sleep(0)
                order = order .. n .. ">"
              end, { serial = serial })
              port:send(1) port:send(2)
              iso.timer(0, function() order = order .. "t" end)
              port:call(3)
              port:close()
              print(order)
            end
            --> <1t1><22><33>
            --> <1<2t<31>2>3>
        """)

    def test_at_the_events_limit_no_handler_starts_but_timers_and_receive_go_on(self):
        self.start_daemon(events=3)
        self.check("""
            local gate, started = iso.completer(), 0
            local port = iso.port(function() started = started + 1; gate.future:await() end)
            for _ = 1, 5 do port:send() end
            inbox:send("received")
            iso.sleep(1)
            print(inbox:receive(), started) --> received 3
            gate:complete()
            port:call()
            print(started)                  --> 6
            port:close()
        """)

    def test_suspending_where_lua_cannot_yield_is_an_error_that_says_so(self):
        self.check("""
            local _, e = pcall(table.sort, { 1, 2 }, function() iso.sleep(1) end)
            print(e.code, e.message:match("^iso.sleep cannot suspend")) --> invalid iso.sleep cannot suspend
        """)

    def test_an_isolate_stays_for_what_it_awaits_and_no_longer(self):
        self.check("""
            local slow = iso.port(function() iso.sleep(5) end, { keep_alive = false })
            for _, wait in ipairs {
              function() iso.sleep(5) end,
              function() slow:call() end,
              function() iso.lookup("nobody", 5) end,
              function() iso.run(function() iso.sleep(5) end) end,
              function() local p = iso.port(nil, { keep_alive = false }); p:send(1); p:receive() end,
            } do
              iso.spawn(function() wait() inbox:send("done") end, nil, { on_exit = inbox })
              assert(inbox:receive() == "done" and inbox:receive() == nil)
            end
            for _, leave in ipairs {
              function() iso.completer().future:await() end,
              function() iso.port(nil, { keep_alive = false }):receive() end,
              function() iso.timer(1e7, print):cancel() end,
              function() iso.port():close() end,
            } do
              iso.spawn(leave, nil, { on_exit = inbox })
              inbox:receive()
            end
            print("all exited") --> all exited
        """)

    def test_ports_and_timers_stay_live_when_the_script_drops_them(self):
        self.check("""
            iso.register("dropped", iso.port(function() return "port" end, { keep_alive = false }))
            iso.timer(5, function() inbox:send("timer") end)
            collectgarbage() collectgarbage()
            print(iso.call("dropped"), inbox:receive()) --> port timer
        """)


class Names(LuaTest):
    def test_the_first_to_register_wins_and_a_name_goes_with_its_port(self):
        self.check("""
            local port = iso.port()
            print(iso.register("a", port), iso.try_register("a", inbox))    --> true false
            print(iso.lookup("a") == port, iso.lookup("b"))                 --> true nil
            print(iso.run(function() return iso.unregister("a") end))       --> false
            print(iso.unregister("a"), iso.unregister("a"), iso.lookup("a")) --> true false nil
            iso.register("a", port, "single")
            port:close()
            print(iso.lookup("a"))                                          --> nil
            print(select(2, pcall(iso.register, "a b", inbox)).code)        --> invalid
        """)

    def test_lookup_waits_for_the_name_or_gives_nil(self):
        self.check("""
            print(iso.lookup("late", 2))                --> nil
            iso.timer(1, function() iso.register("late", inbox) end)
            print(iso.lookup("late", 1e6) == inbox)     --> true
        """)

    def test_a_watcher_hears_once_of_a_close_unless_it_unwatched(self):
        self.check("""
            local watched, unwatched = iso.port(), iso.port()
            iso.watch(watched, inbox) iso.watch(watched, inbox)
            iso.watch(unwatched, inbox) iso.unwatch(unwatched, inbox)
            unwatched:close() watched:close()
            local note = inbox:receive()
            print(note.closed == watched, note.reason, (pcall(inbox.receive, inbox, 0))) --> true closed false
            iso.watch(unwatched, inbox)
            print(inbox:receive().closed == unwatched)                                   --> true
        """)
