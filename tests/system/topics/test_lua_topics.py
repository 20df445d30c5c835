"""Publishing, patterns and retained values, as a Lua script sees them."""

import time

import net_case
from lua_case import LuaTest


class Api(LuaTest):
    def test_a_publish_reaches_names_and_patterns(self):
        self.check("""
            local function next_one() local m = inbox:receive(); print(iso.addressed(), m) end
            print(iso.publish("site.nobody", 0)) --> true
            print(iso.subscribe("site.*.t", inbox), iso.subscribe("site.a.t", inbox)) --> true true
            iso.register("other.*", inbox, "topic")
            iso.publish("site.a.t", 1); iso.publish("site.a.h", 2); iso.publish("site.b.t", 3)
            print(iso.send("other.x", 4)) --> false not_found
            print(iso.send("other.x", 5, {optional = true})) --> true
            print(iso.try_send("site.a.t", 6)) --> true
            next_one() --> site.a.t 1
            next_one() --> site.b.t 3
            next_one() --> other.x 5
            next_one() --> site.a.t 6
            print(iso.unregister("site.*.t"), iso.unregister("site.*.t")) --> true false
            iso.publish("site.b.t", 7); iso.publish("other.y", 8)
            next_one() --> other.y 8
        """)

    def test_mistakes_raise(self):
        self.check("""
            local function code(...) local ok, e = pcall(...); return ok and "no error" or e.code end
            iso.register("service", inbox)
            print(select(2, pcall(iso.publish, "service", 1)).message:match("^[^;]*"))
            --> iso.publish: "service" is the name of a port or a pool, and not a topic
            try(iso.publish, inbox, 1)
            --> invalid: iso.publish: argument 1 (name) must be a string, not a port
            print(code(iso.publish, "a.*", 1), code(iso.publish, "", 1)) --> invalid invalid
            print(code(iso.publish, "a", 1, {retian = true})) --> invalid
            print(code(iso.publish, "a", 1, {retain = 1})) --> invalid
            print(code(iso.subscribe, "service", inbox), code(iso.subscribe, "a.*")) --> exists invalid
            print(code(iso.subscribe, "a.*", inbox), code(iso.subscribe, "a.*", inbox)) --> no error exists
            print(code(iso.register, "b.*", inbox), code(iso.register, "b.*", inbox, "pool"))
            --> invalid invalid
            print(code(iso.retained), code(iso.retained, ""), code(iso.clear_retained, 1))
            --> invalid invalid invalid
            print(code(table.sort, {1, 2}, function() iso.retained("*") end)) --> invalid
            print(code(table.sort, {1, 2}, function() iso.publish("b", 1) end)) --> no error
        """)

    def test_addressed_is_the_name_of_the_events_own_message(self):
        self.check("""
            print(iso.addressed(), iso.is_retained()) --> nil false
            local slow = iso.port(function(ms)
              local before = iso.addressed()
              iso.sleep(ms)
              inbox:send(tostring(before) .. " " .. tostring(iso.addressed()))
            end)
            iso.subscribe("t.*", slow)
            iso.publish("t.first", 1); iso.publish("t.second", 1)
            print((inbox:receive())) --> t.first t.first
            print((inbox:receive())) --> t.second t.second
            slow:send(0)
            print((inbox:receive())) --> nil nil

            local source = iso.port()
            iso.subscribe("r.*", source)
            local long = "r." .. ("x"):rep(253)
            iso.publish(long, 1); iso.publish("r.short", 2); source:send(3)
            source:receive(); iso.sleep(0); collectgarbage()
            print(iso.addressed() == long) --> true
            source:receive(); iso.sleep(0)
            print(iso.addressed()) --> r.short
            source:receive()
            print(iso.addressed()) --> nil

            local service = iso.port(function(receives)
              if receives then source:receive() end
              iso.sleep(0)
              return iso.addressed()
            end)
            iso.register("one", service); iso.register("many", service, "pool")
            iso.publish("r.inner", 4)
            print(iso.call("one", true), iso.call("one"), iso.call("many"), service:call())
            --> r.inner one many nil
            slow:close(); source:close(); service:close()
        """)

    def test_a_retained_value_comes_first_and_is_marked(self):
        before = int(time.time() * 1000)
        self.check(f"""
            iso.publish("v.a", "old", {{retain = true}}); iso.publish("v.a", "new", {{retain = true}})
            iso.publish("v.b", "not kept", {{retain = false}})
            iso.subscribe("v.*", inbox)
            iso.publish("v.a", "live", {{retain = true}})
            local m = inbox:receive()
            iso.sleep(0)
            local is_retained, published = iso.is_retained()
            print(iso.addressed(), m, is_retained, math.type(published)) --> v.a new true integer
            print({before} <= published and published <= iso.time()) --> true
            print(inbox:receive(), iso.is_retained()) --> live false
        """)

    def test_values_are_read_and_cleared_across_pages(self):
        self.start_daemon(mailbox_size="16KiB", message_size="8KiB")
        self.check("""
            local function size(t) local n = 0; for _ in pairs(t) do n = n + 1 end; return n end
            print(iso.json.encode((iso.retained("*"))), iso.clear_retained("*")) --> {} 0
            for n = 1, 3000 do iso.publish("many." .. n, {n = n}, {retain = true}) end
            iso.publish("nothing", nil, {retain = true})
            local values, times = iso.retained("many.*")
            for n = 1, 3000 do assert(values["many." .. n].n == n and times["many." .. n] <= iso.time()) end
            print(size(values), size(times)) --> 3000 3000
            print(iso.retained("nothing").nothing == iso.null) --> true
            print(size(coroutine.wrap(iso.retained)("*.1*"))) --> 1111
            local both = iso.all{iso.future(function() return size(iso.retained("*0")) end),
                                 iso.future(function() return size(iso.retained("*")) end)}
            print(table.unpack(both:await())) --> 300 3001
            print(iso.clear_retained("many.1*"), iso.clear_retained("many.2")) --> 1111 1
            print(size(iso.retained("*"))) --> 1889
        """)

    def test_values_that_outgrow_the_heap_raise_and_the_isolate_goes_on(self):
        self.check("""
            for n = 1, 300 do iso.publish("big." .. n, ("x"):rep(10000), {retain = true}) end
            iso.spawn(function(parent)
              local _, e = pcall(iso.retained, "big.*")
              parent:send(e.code .. " " .. e.message:match("use a narrower pattern"))
              parent:send(#iso.retained("big.7*")["big.77"])
            end, inbox, {memory = "1MiB"})
            print((inbox:receive())) --> too_large use a narrower pattern
            print((inbox:receive())) --> 10000
        """)

    def test_a_copy_that_fails_bounces(self):
        self.check("""
            local port = iso.port(function() error("no") end)
            iso.subscribe("t.*", port)
            iso.publish("t.a", "mine", {bounce = inbox})
            local bounced = inbox:receive()
            print(bounced.reason, bounced.message) --> failed mine
            port:close()
        """)

    def test_large_bytes_are_retained_for_processes_and_isolates(self):
        blob = b"0123456789" * 30_000
        early, late = self.connect(), self.connect()
        early.request("register", name="blob.*", port=early.open(), kind="topic")
        self.check("""
            local blob = iso.bytes(("0123456789"):rep(30000))
            iso.publish("blob.a", {blob, blob}, {retain = true})
            print("published") --> published
        """)
        self.wait_until(lambda: not self.rows("isolates"), "the publisher to end")
        late.request("register", name="blob.*", port=late.open(), kind="topic")
        self.assertTrue(early.receive().message == late.receive().message == [blob, blob])
        self.check("""
            iso.subscribe("blob.*", inbox)
            for _, m in ipairs{inbox:receive(), (iso.retained("blob.a"))["blob.a"]} do
              print(iso.type(m[2]), tostring(m[1]) == ("0123456789"):rep(30000), #m[2])
            end
            --> bytes true 300000
            --> bytes true 300000
            print(iso.clear_retained("*")) --> 1
        """)


class Sockets(net_case.NetTest):
    def test_a_port_a_capability_or_a_socket_is_not_retained(self):
        self.check("""
            local inbox, near, far = iso.port(), pair()
            iso.subscribe("*", inbox)
            for _, value in ipairs{inbox, iso.capability(), near} do
              print(code(iso.publish, "t", {value}, {retain = true}))
            end
            --> invalid
            --> invalid
            --> invalid
            print(next((iso.retained("*"))), code(inbox.receive, inbox, 0)) --> nil timeout
            near:write("still mine\\n")
            print(far:read_line()) --> still mine
        """)
