"""Methods in Lua: iso.serve, named failures, calls, proxies and descriptions."""

import os
import re

import pytest

import wire
from harness import SOURCE
from lua_case import LuaTest
from service_case import LIGHTS
from supervision_case import SupervisionTest

SERVE_LIGHTS = """
    local levels = {hall = 0}
    local lights = iso.serve("lights", {
      description = "The lights of the house",
      methods = {
        set = {description = "Dims one room", params = {room = "string", level = "integer?"},
               returns = "integer", errors = {"NoSuchRoom"},
               handler = function(p)
                 if not levels[p.room] then iso.fail("NoSuchRoom", "there is no " .. p.room, {p.room}) end
                 levels[p.room] = p.level or 100
                 return levels[p.room]
               end},
        get = {params = {room = "string"}, handler = function(p) return levels[p.room] end},
        get_all = {handler = function() return levels end},
        count = {params = {to = "integer"}, streams = true,
                 handler = function(p) for i = 1, p.to do iso.emit(i) end return "done" end},
      },
    }, {keep_alive = KEEP_ALIVE or false, errors_are_fatal = true})
"""


class Methods(LuaTest):
    def start_lights(self, more=""):
        client = self.connect()
        self.spawn(client, "KEEP_ALIVE = true" + SERVE_LIGHTS + more, name="svc")
        return client

    def test_the_manuals_example(self):
        manual = (SOURCE / "docs/lua.md").read_text()
        self.check(re.search(r"## Services.*?```lua\n(.*?)```", manual, re.DOTALL)[1])

    def test_the_command_line_prints_an_uncaught_error_of_the_api_once(self):
        self.spawn(self.connect(), """
    iso.serve("s", {methods = {
      call = {handler = function() iso.call("nobody", 1) end},
      sleep = {handler = function() iso.sleep("long") end},
      more = {handler = function() local _, e = pcall(iso.sleep, "long"); e.hint = 1; error(e) end},
    }})
        """)
        for method, word, count in ("call", "nobody", 1), ("sleep", "iso.sleep", 1), ("more", "iso.sleep", 2):
            self.assertEqual(self.run_cli("call", "s", method).stderr.count(word), count)

    def test_a_client_finds_and_calls_the_methods(self):
        client = self.start_lights()
        self.assertEqual(client.request("describe", name="lights"), LIGHTS)
        self.assertEqual(client.call("lights", {"room": "hall", "level": None}, method="set"), 100)
        client.post("lights", {"room": "hall", "level": 7}, method="set")
        self.assertEqual(client.call("lights", None, method="get_all"), {"hall": 7})

    def test_a_named_failure_is_an_answer_and_keeps_its_name_when_it_is_passed_on(self):
        client = self.start_lights("""
            iso.register("relay", iso.port(function(m) return iso.call_method("lights", "set", m) end))
            iso.register("later", iso.port(function(m)
              return iso.future(function() return iso.proxy("lights").set(m) end)
            end))
            local port = iso.port()
            iso.register("loop", port)
            local m, reply = port:receive()
            reply(nil, select(2, pcall(iso.call_method, "lights", "set", m)))
        """)
        for to, options in ("lights", {"method": "set"}), ("relay", {}), ("later", {}), ("loop", {}):
            with self.subTest(to):
                error = client.result(client.start_call(to, {"room": "attic"}, **options)).error
                self.assertEqual([error[key] for key in ("code", "name", "message", "data")],
                                 ["failed", "NoSuchRoom", "there is no attic", ["attic"]])
        self.assertEqual(self.daemon.log, "")

    @pytest.mark.asan
    def test_a_script_calls_posts_and_describes(self):
        self.check(SERVE_LIGHTS + """
    print(iso.call_method("lights", "set", {room = "hall", level = 4}))     --> 4
    print(iso.post_method(lights, "set", {room = "hall"}))                  --> true
    print(iso.post_method("nobody", "set", nil, {optional = true}))         --> true
    print(iso.post_method("nobody", "set"))                                 --> false not_found
    print(iso.call_method(lights.id, "get_all").hall)                       --> 100
    local _, e = pcall(iso.call_method, "lights", "set", {room = "attic"})
    print(e.code, e.name, e.data[1], e.delivered)   --> failed NoSuchRoom attic true
    print(e)                                        --> failed: NoSuchRoom: there is no attic
    print(select(2, pcall(iso.run, iso.fail, "Far", "away")).name)          --> Far
    try(iso.post_method, "lights", "sett")
    --> invalid: iso.post_method: "lights" has no method "sett"; did you mean "set"?
    try(iso.call_method, "lights", "count", {to = 1})
    --> invalid: iso.call_method: the method "count" streams its reply, so call it as a stream
    print(iso.describe("lights").methods.set.params.level, iso.describe(inbox)) --> integer? nil
    print(select(2, pcall(iso.describe, "nobody")).code)                    --> not_found

    local proxy = iso.proxy("lights")
    print(proxy.set{room = "hall", level = 1}, proxy:get{room = "hall"}, proxy.get_all().hall) --> 1 1 1
    for n in proxy.count{to = 2} do print(n) end                            --> 1
                                                                            --> 2
    print(proxy.count{to = 0}:result())                                     --> done
    print(select(2, pcall(proxy.set, {room = "attic"})).name)               --> NoSuchRoom
    try(proxy.set, "hall", 1)
    --> invalid: iso.proxy: a method takes one argument, the table of its params
        """)

    def test_a_handler_gets_a_table_without_nulls_and_with_the_declared_containers(self):
        client = self.connect()
        self.spawn(client, """
            iso.serve("echo", {methods = {echo = {
              params = {list = "array?", map = "map?", any = "any?", n = "number?"},
              handler = function(p) return {iso.method(), p} end}}})
        """)
        for sent, seen in ((None, {}), ([], {}), ({"n": None, "any": None, "list": None}, {}),
                           ({"list": {}, "map": [], "any": []}, {"list": [], "map": {}, "any": []}),
                           (wire.Raw(b"\x81\xa4list\xde\0\0"), {"list": []}),
                           ({"any": "x" * 200, "n": None}, {"any": "x" * 200}),
                           ({"list": [None], "any": {}}, {"list": [None], "any": {}})):
            self.assertEqual(client.call("echo", sent, method="echo"), ["echo", seen])

    def test_mistakes_are_refused_and_leave_no_port_open(self):
        self.check("""
            local function serve(method, options) try(iso.serve, "s", {methods = {m = method}}, options) end
            serve({})     --> invalid: iso.serve: the handler of "m" must be a function, not nil
            serve(print)
            --> invalid: iso.serve: the method "m" must be a table with a handler, not a function
            serve({handler = print, param = {}})
            --> invalid: iso.serve: the method "m" has the unknown key "param"; the nearest is "params"
            serve({handler = print}, {kind = "topic"})
            --> invalid: iso.serve: option 'kind' must be "single" or "pool", not "topic"
            serve({handler = print}, {concurrency = 2})
            --> invalid: iso.serve: option 'concurrency' is for a pool, and must be a whole number above 0
            print(select(2, pcall(iso.serve, "s", {methods = {["m\\0"] = {handler = print}}})).code)
            --> invalid
            try(iso.serve, "s", {})
            --> invalid: iso.serve: the interface needs at least one method, in "methods"
            try(iso.serve, "s", {methods = {{handler = print}}})
            --> invalid: iso.serve: each key of 'methods' must be a method's name, not 1
            local service = {methods = {m = {handler = print}}}
            local port = iso.serve("s", service)
            print(select(2, pcall(iso.serve, "s", service)).code)  --> exists
            try(port.listen, port, print)
            --> invalid: port:listen: this port is a service's, so its methods have the handlers
            port:close()
            print(select(2, pcall(iso.fail, "no spaces", "text")).code)  --> invalid
            print(select(2, pcall(iso.fail, "Name", "text", print)).code)  --> invalid
            try(iso.emit, 1)  --> invalid: iso.emit: this event has no call that takes parts
            print(iso.is_cancelled(), iso.method(), (pcall(iso.caller)))  --> false nil false
        """)

    def test_a_notification_for_a_services_port_is_an_error_that_it_survives(self):
        client = self.connect()
        self.spawn(client, """
            local other = iso.port()
            iso.watch(other, iso.serve("s", {methods = {m = {handler = function() return 1 end}}}))
            other:close()
        """, name="svc")
        self.assertEqual(client.call("s", None, method="m"), 1)
        error = client.request("inspect", name="svc")["last_error"]
        self.assertIn("no handler for a notification", str(error))

    def test_a_pool_member_takes_no_more_than_its_concurrency_and_runs_in_its_zone(self):
        self.check("""
            local running, most = 0, 0
            iso.run_zoned(function()
              iso.serve("pool", {methods = {work = {handler = function()
                running = running + 1
                most = math.max(most, running)
                iso.sleep(5)
                running = running - 1
                return iso.zone():get("where")
              end}}}, {kind = "pool", concurrency = 2, keep_alive = false})
            end, {values = {where = "inside"}})
            local calls = {}
            for i = 1, 8 do calls[i] = iso.future(iso.proxy("pool").work) end
            print(iso.all(calls):await()[8], most <= 2)  --> inside true
        """)

    def test_a_call_has_a_caller_and_a_post_has_none(self):
        client = self.connect()
        client.open("inbox")
        self.spawn(client, """
            iso.serve("s", {methods = {
              now = {handler = iso.caller},
              later = {handler = function() return iso.future(iso.caller) end},
              tell = {handler = function() iso.send("inbox", select(2, pcall(iso.caller)).code) end}}})
            local port = iso.port()
            iso.register("loop", port)
            local _, reply = port:receive()
            local first = iso.caller()
            port:receive()
            reply({first, (pcall(iso.caller))})
        """)
        me = {"uid": os.getuid(), "gid": os.getgid(), "groups": sorted(os.getgroups())}
        self.assertEqual([client.call("s", None, method=method) for method in ("now", "later")], [me, me])
        client.post("s", None, method="tell")
        self.assertEqual(client.receive().message, "invalid")
        id = client.start_call("loop", None)
        client.post("loop", None)
        self.assertEqual(client.value(id), [me, False])

    def test_a_handler_and_its_futures_see_a_cancellation(self):
        client = self.connect()
        client.open("inbox")
        self.spawn(client, """
            local function poll()
              iso.send("inbox", iso.is_cancelled())
              repeat iso.sleep(1) until iso.is_cancelled()
              iso.send("inbox", "cancelled")
            end
            iso.serve("s", {methods = {now = {handler = poll},
                                       later = {handler = function() return iso.future(poll) end}}})
        """)
        for method in "now", "later":
            id = client.start_call("s", None, method=method)
            self.assertIs(client.receive().message, False)
            client.send(wire.CANCEL, id)
            self.assertEqual((client.result(id).code, client.receive().message), ("closed", "cancelled"))


class Provided(SupervisionTest):
    def write_version(self, method):
        self.write_lua(f"""
            local iso = require "isoport"
            iso.serve("svc", {{methods = {{
              {method} = {{streams = true, handler = function() iso.emit("{method}") end}}}}}})
        """, "svc.lua")

    def test_a_proxy_starts_a_service_on_demand_and_a_reload_changes_its_interface(self):
        self.write_version("old")
        client = self.start_service(start="on_demand")
        read = 'for part in require("isoport").proxy("svc").%s() do print(part) end'
        self.assertEqual(self.lua_lines(read % "old"), ["old"])
        self.write_version("new")
        client.request("reload_isolate", name="svc")
        self.assertEqual(self.lua_lines(read % "new"), ["new"])
        self.assertEqual(list(client.request("describe", name="svc")["methods"]), ["new"])
