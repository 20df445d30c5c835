"""Who may hold a store: the grant, the configuration, restarts and live reloads."""

import pytest
from config_case import ConfigTest
from store_case import INTERPRETER, PRELUDE, StoreTest

pytestmark = pytest.mark.asan


class Grant(StoreTest):
    def test_without_the_grant_every_function_is_denied(self):
        self.assertEqual(self.lua_lines(PRELUDE + """
            for _, name in ipairs{"get", "set", "keys", "sync"} do
              print(select(2, pcall(store[name], "k")).code)
            end
        """), ["denied"] * 4)
        self.assertEqual(self.observer.request("stores"), {"rows": [], "next": None})
        self.assertEqual(list(self.folder.rglob("isoport.db")), [])

    def test_one_isolate_holds_a_store_at_a_time(self):
        self.start_interpreter()
        with self.refused("exists", f'the store "s" is held by isolate {self.handle["id"]} (svc)'):
            self.spawn_with_store("", name="second")
        self.control("kill", priority="immediate")
        self.spawn_with_store("", name="second")

    def test_a_child_gets_a_store_only_from_an_administrator(self):
        source = """
            print(iso.run(function() return select(2, pcall(require("isoport.store").get, "k")).code end))
            for _, name in ipairs{"s", "child"} do
              local exit = iso.port()
              local ok, err = pcall(iso.spawn, function() require("isoport.store").set("k", 1) end, nil,
                                    {grants = {store = name}, on_exit = exit})
              print(ok and exit:receive() == nil or err.code)
              exit:close()
            end
        """
        self.assertEqual(self.store_lines(source), ["denied", "denied", "denied"])
        self.assertEqual(self.store_lines(source, "--grant", "admin"), ["denied", "exists", "true"])
        self.assertEqual((self.stored(), self.stored("child")), ({}, {"k": 1}))

    def test_bad_grants_are_refused(self):
        for name in ("", "two words", "x" * 256, "a\0b", 7, ["s"]):
            with self.refused("invalid", "grants: store"):
                self.spawn_with_store("", store=name)
        with self.refused("invalid", "a module cannot use it"):
            self.observer.request("spawn", path=str(self.write_file("m.so", "")), grants={"store": "s"})
        result = self.run_with_store("", "--grant", "store=other")
        self.assertEqual(result.returncode, 2)
        self.assertIn("given twice", result.stderr)

    def test_a_script_that_does_not_compile_leaves_the_store_free(self):
        with self.refused("invalid"):
            self.spawn_with_store("syntax error")
        self.store_lines('store.set("a", 1)')


class Configuration(ConfigTest):
    def setUp(self):
        super().setUp()
        self.write_lua(INTERPRETER, "etc/svc.lua")

    def test_check_refuses_a_store_that_two_isolates_would_hold(self):
        entry = {"script": "svc.lua", "grants": {"store": "s"}}
        self.assert_refused({"isolates": {"a": {**entry, "instances": 2}}},
                            "grants.store", "several instances")
        self.assert_refused({"isolates": {"a": entry, "b": entry}}, 'the store "s" is repeated')
        self.assert_refused({"isolates": {"a": {"module": "m.so", "grants": {"store": "s"}}}},
                            "a module cannot")
        self.assert_refused({"isolates": {"a": {**entry, "grants": {"store": "a b"}}}}, "grants.store")

    def test_a_reload_that_changes_the_store_restarts_the_isolate(self):
        def config(store):
            return {"isolates": {"svc": {"script": "svc.lua", "grants": {"store": store}}}}

        self.start_configured(config("first"))
        self.observer.call("svc", 'store.set("a", 1)')
        self.assertEqual(self.reload(config("first")), {})
        self.assertEqual(self.reload(config("second")), {"restarted": ["svc"]})
        self.assertIsNone(self.observer.call("svc", 'return store.get("a")'))


class HandingOn(StoreTest):
    def reload(self, entry, **params):
        return self.observer.start_request("reload_isolate", name="svc", source=PRELUDE + entry, **params)

    def test_a_restart_gets_the_store(self):
        client = self.start_configured(INTERPRETER)
        client.call("svc", 'store.set("a", 1)')
        with self.refused("closed"):
            client.call("svc", """store.set("a", 2) iso.sleep(0)
                                  store.set("a", 3) iso.current():kill("immediate")""")
        self.assertEqual(client.call("svc", 'return store.get("a")'), 2)

    def test_a_successor_sees_the_last_writes_and_its_own_commit_when_it_takes_over(self):
        client = self.start_interpreter()
        client.call("svc", """iso.on_reload(function()
            store.set("hook", 1)
            iso.microtask(function() store.set("microtask", 1) end)
        end)""")
        with self.disk.stalled():
            call = client.start_call("svc", 'store.set("call", 1) return "written"')
            self.disk.wait_for_sync()
            reload = self.reload('store.set("seen", store.keys()) store.sync()' + INTERPRETER)
        [successor] = self.observer.value(reload)
        self.assertEqual(client.value(call), "written")
        self.assertEqual(self.stored(),
                         {"call": 1, "hook": 1, "microtask": 1, "seen": ["call", "hook", "microtask"]})
        self.assertEqual(self.observer.request("stores")["rows"][0]["holder"], successor)
        client.call("svc", 'store.set("after", 1)')
        self.assertIn("after", self.stored())

    def test_a_reload_that_fails_discards_the_successors_writes(self):
        client = self.start_interpreter()
        client.call("svc", 'store.set("a", 1) store.set("b", 1)')
        writes = 'store.set("a", 2) store.set("b", nil) store.set("c", 1) store.sync() '
        for ending, code in (('error("on purpose")', "failed"), ("iso.exit()", "failed"), ("", "failed")):
            with self.refused(code, "its old code goes on"):
                self.observer.value(self.reload(writes + ending))
        with self.refused("timeout", "its old code goes on"):
            self.observer.value(self.reload(writes + "while true do store.sync() end", timeout_ms=100))
        client.call("svc", 'iso.on_reload(function() store.set("hook", 1) error("on purpose") end)')
        with self.refused("failed", "its reload hook failed"):
            self.observer.value(self.reload(INTERPRETER))
        self.assertEqual(client.call("svc", 'store.set("d", store.get("a")) return store.keys()'),
                         ["a", "b", "d"])
        self.assertEqual(self.stored(), {"a": 1, "b": 1, "d": 1})

    def test_a_reload_times_out_on_a_disk_that_stalls(self):
        client = self.start_interpreter()
        client.call("svc", 'iso.on_reload(function() store.set("hook", 1) end)')
        with self.disk.stalled(), self.refused("timeout", "its old code goes on"):
            self.observer.value(self.reload(INTERPRETER, timeout_ms=100))
        client.call("svc", 'store.set("after", 1)')
        self.assertEqual(self.rows("isolates")[0]["id"], self.handle["id"])
