"""What makes a live reload fail, and what the new code may do with names during the reload."""

import pytest

import wire
from native_case import MODULES, build_module
from supervision_case import SupervisionTest

pytestmark = pytest.mark.asan

# New code that holds the reload open until the test answers its call to "gate".
GATED = 'require("isoport").call("gate", nil, -1)'


class Corners(SupervisionTest):
    def reload(self, name="svc"):
        return self.observer.request("reload_isolate", name=name, timeout_ms=-1)

    def start_serving(self, **options):
        client = self.start_service(**options)
        client.call("svc", "version")
        return client

    def hold_a_reload_open(self):
        client = self.start_serving()
        handle = client.request("isolate", name="svc")
        client.open("gate")
        self.write_service(2, before=GATED)
        reload = client.start_request("reload_isolate", name="svc", timeout_ms=-1)
        return client, handle, reload, client.receive()

    def end(self, client, method, handle):
        client.request(method, isolate=handle["control_port"], capability=handle["terminate_capability"],
                       **({"priority": "immediate"} if method == "kill" else {}))

    def test_a_second_reload_is_refused_and_the_first_goes_on(self):
        client, handle, reload, gate = self.hold_a_reload_open()
        self.assertIn("being reloaded already",
                      client.result(client.start_request("reload_isolate", id=handle["id"])).error["message"])
        client.reply(gate, None)
        client.value(reload)
        self.assertEqual(client.call("svc", "version"), 2)

    def test_a_stop_calls_the_reload_off(self):
        client, handle, reload, _ = self.hold_a_reload_open()
        self.end(client, "stop", handle)
        with self.refused("closed", "told to stop"):
            client.value(reload)

    def test_so_does_a_kill(self):
        client, handle, reload, _ = self.hold_a_reload_open()
        self.end(client, "kill", handle)
        with self.refused("closed", "ended meanwhile"):
            client.value(reload)

    def test_new_code_that_exits_leaves_the_old_serving(self):
        client = self.start_serving()
        self.write_service(2, before='require("isoport").exit()')
        with self.refused("failed", "the new code ended at once"):
            self.reload()
        self.assertEqual(client.call("svc", "version"), 1)

    def test_a_snapshot_past_the_message_size_leaves_the_old_serving(self):
        self.write_service(after='iso.on_reload(function() return ("x"):rep(5000) end)')
        client = self.start_serving(limits={"message_size": "4KiB"})
        self.assertIn("message_size",
                      client.result(client.start_request("reload_isolate", name="svc")).error["message"])
        self.assertEqual(client.call("svc", "version"), 1)

    def test_so_does_a_modules(self):
        build_module(self.folder / "svc.so", MODULES / "heir.c", "-DEDITION=4")
        client = self.start_with({"svc": {"module": "svc.so", "provides": ["jobs"]}}, message_size="4KiB")
        client.call("jobs", None)
        with self.refused("too_large", "the snapshot is 8195 bytes", "message_size"):
            self.reload()
        self.assertEqual(client.call("jobs", None), [4, 0])

    def test_a_stopping_isolate_and_one_in_the_foreground_are_not_reloaded(self):
        client = self.connect()
        client.open("gate")
        path = self.write_lua(f'local iso = require "isoport"; iso.port(); '
                              f'iso.on_stop(function() {GATED} end)')
        self.end(client, "stop", client.request("spawn", path=str(path), name="stopping"))
        client.receive()
        client.request("spawn", path=str(path), name="foreground", console=client.open())
        for name, words in (("stopping", "is stopping"), ("foreground", "runs in the foreground")):
            result = client.result(client.start_request("reload_isolate", name=name))
            self.assertIn(words, result.error["message"])
            self.end(client, "kill", client.request("isolate", name=name))

    def test_new_code_gets_a_name_once_and_may_give_it_back(self):
        client = self.start_serving()
        self.write_service(2, before="""
            local iso = require "isoport"
            local first = iso.port(function() return "the first port" end)
            assert(iso.register("svc", first) and not iso.try_register("svc", iso.port()))
            assert(iso.unregister("svc"))""")
        self.reload()
        self.assertEqual(client.call("svc", "version"), 2)

    def test_new_code_may_ask_for_no_more_names_than_the_limit_ports(self):
        client = self.start_serving(limits={"ports": 3})
        self.write_service(2, before="""
            local iso = require "isoport"
            for _ = 1, 3 do
              local port = iso.port()
              assert(iso.register("svc", port))
              port:close()
            end""")
        with self.refused("failed", "has asked for as many names as the limit ports"):
            self.reload()
        self.assertEqual(client.call("svc", "version"), 1)

    def test_new_code_must_join_the_old_codes_pool(self):
        client = self.connect()
        path = self.write_lua('local iso = require "isoport"; '
                              'iso.register("jobs", iso.port(tostring), "pool")')
        client.request("spawn", path=str(path), name="worker")
        path.write_text('require("isoport").port()')
        with self.refused("failed", 'did not register "jobs"'):
            self.reload("worker")
        self.assertEqual(client.call("jobs", 7), "7")

    def test_a_pool_that_the_new_code_does_not_join_takes_back_what_the_old_code_had_not_started(self):
        self.write_service(after='iso.register("jobs", iso.port(), "pool")')
        client = self.start_serving()
        client.request("lookup", name="jobs", wait_ms=-1)
        for number in range(3):
            client.post("jobs", number)
        client.request("register", name="jobs", port=client.open(), kind="pool")
        self.write_service(2)
        self.reload()
        self.assertEqual(self.status()["dead_letters"], 0)
        self.assertEqual([client.receive().message for _ in range(3)], [0, 1, 2])

    def test_a_linked_isolate_is_linked_after_its_reload(self):
        client = self.connect()
        client.request("spawn", path=str(self.write_service()), name="svc", linked=True)
        self.reload()
        client.close()
        self.wait_until(lambda: self.status()["isolates"] == 0)


class ProvidedNames(SupervisionTest):
    def test_a_provided_name_cannot_be_a_topic(self):
        self.write_service(before="""
            local iso = require "isoport"
            print(select(2, pcall(iso.register, "svc", iso.port(), "topic")))""")
        self.start_service()
        self.daemon.wait_for_output("cannot be a topic")

    def test_a_new_entry_cannot_take_a_pool_from_its_members(self):
        client = self.start_with({})
        client.request("register", name="svc", port=client.open(), kind="pool")
        self.configure({"svc": {"script": str(self.write_service())}})
        with self.refused("exists", "cannot provide"):
            client.request("reload")

    def test_a_new_entry_takes_over_the_topic_of_one_that_goes(self):
        self.write_lua('local iso = require "isoport"; iso.register("svc", iso.port(), "topic")', "old.lua")
        client = self.start_with({"old": {"script": "old.lua", "provides": []}})
        self.wait_for_name("svc")
        self.configure({"svc": {"script": str(self.write_service())}})
        client.request("reload")
        self.assertEqual(client.call("svc", "version"), 1)

    def test_the_name_of_a_removed_entry_is_taken_until_its_isolate_has_gone(self):
        self.write_service(after=f"iso.on_stop(function() {GATED} end)")
        client = self.start_service()
        client.call("svc", "version")
        gate, port = client.open("gate"), client.open()
        self.configure({})
        reload, register = client.new_id(), client.new_id()
        # In one write, since the isolate is killed after 3 s.
        client.write(wire.frame(wire.REQUEST, reload, "reload", None)
                     + wire.frame(wire.REQUEST, register, "register", {"name": "svc", "port": port}))
        client.value(reload)
        with self.refused("exists", "held by an isolate that is stopping"):
            client.value(register)
        client.request("close", port=gate)
        self.wait_until(lambda: not self.rows("isolates"), "the isolate to end")
        client.request("register", name="svc", port=port)

    def test_a_new_entry_whose_name_has_no_room_is_refused(self):
        self.memory_limit = None
        client = self.start_with({})
        client.request("throttle", on=True)
        client.post(client.open(), bytes(200_000))
        self.configure({}, memory="64KiB")
        client.request("reload")
        self.configure({"svc": {"script": str(self.write_service())}}, memory="64KiB")
        with self.refused("limit", "memory"):
            client.request("reload")
        self.assertEqual(self.rows("names") + self.rows("isolates"), [])

    def test_an_administrator_takes_a_provided_name_from_its_holder(self):
        client = self.start_service()
        client.call("svc", "version")
        client.request("unregister", name="svc")
        with self.refused("timeout"):
            client.call("svc", "version", timeout_ms=20)
