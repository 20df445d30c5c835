"""isoport.store: its functions, and which writes commit together."""

import random
import re

import harness
import pytest
from store_case import StoreTest

pytestmark = pytest.mark.asan


class Functions(StoreTest):
    def test_values_come_back_after_the_daemon_is_killed(self):
        self.store_lines("""
            store.set("map", {list = {1, 2.5, "three"}, empty = iso.array{}, no = false})
            store.set("false", false)
            store.set("", "empty key")
            store.set("\\255\\0", iso.bytes(("\\0\\255"):rep(50000)))
            store.set("gone", 1)
            store.set("null", 1)
            store.sync()
            store.set("gone", nil)
            store.set("null", iso.null)
            store.get("map").no = "a copy"
        """)
        self.daemon.kill()
        self.start_daemon()
        self.assertEqual(self.stored(), {"map": {"list": [1, 2.5, "three"], "empty": [], "no": False},
                                         "false": False, "": "empty key", b"\xff\0": b"\0\xff" * 50000})
        self.assertEqual(self.store_lines("""
            print(store.get("map").list[3], store.get("false"), store.get(""), #store.get("\\255\\0"))
            print(store.get("gone"), #store.keys())
        """), ["three\tfalse\tempty key\t100000", "nil\t4"])
        self.assertEqual(self.store_lines("print(iso.json.encode(store.keys()))", name="other"), ["[]"])

    def test_random_writes_and_errors_match_a_model(self):
        client, model, chance = self.start_interpreter(), {}, random.Random(1)
        checks = []
        for number in range(300):
            draft, source = dict(model), ""
            for _ in range(chance.randrange(12)):
                key = "".join(chance.choices("abc", k=chance.randrange(5)))
                draft[key] = chance.choice([None, number, "x" * (number % 7)])
                source += f"store.set({key!r}, {'nil' if draft[key] is None else repr(draft[key])}) "
            if chance.random() < 0.3:
                checks.append((client.start_call("svc", source + "error('undo')"), None))
                continue
            model = {key: value for key, value in draft.items() if value is not None}
            prefix = "".join(chance.choices("abc", k=chance.randrange(3)))
            checks.append((client.start_call("svc", source + f"return store.keys({prefix!r})"),
                           sorted(key for key in model if key.startswith(prefix))))
        for call, keys in checks:
            result = client.result(call)
            self.assertEqual((result.code, result.value), ("failed" if keys is None else None, keys))
        self.assertEqual(list(self.stored().items()), sorted(model.items()))
        self.control("stop")
        self.wait_until_ended()
        self.assertEqual(self.store_lines("print(#store.keys())"), [str(len(model))])

    def test_bad_arguments_raise_and_write_nothing(self):
        self.start_daemon(message_size="64KiB")
        lines = self.store_lines("""
            local function try(...) local _, err = pcall(...); print(err) end
            try(store.get, 1)
            try(store.keys, {})
            try(store.set, ("k"):rep(1025), 1)
            try(store.set, "k", {iso.port(nil, {keep_alive = false})})
            try(store.set, "k", iso.capability())
            try(store.set, "k", print)
            try(store.set, "k", ("x"):rep(65536))
            try(table.sort, {1, 2}, store.sync)
            try(table.sort, {1, 2}, function() iso.exit() end)
            store.set(("k"):rep(1024), 1)
        """)
        self.assertEqual([re.match(r"(\w+): ([\w.]+)", line).groups() for line in lines], [
            ("invalid", "store.get"), ("invalid", "store.keys"), *[("invalid", "store.set")] * 4,
            ("too_large", "store.set"), ("invalid", "store.sync"), ("invalid", "iso.exit")])
        self.assertEqual(self.stored(), {"k" * 1024: 1})

    def test_the_size_limit_is_exact_and_a_store_past_it_can_shrink(self):
        self.start_daemon(store_size=1000)
        self.assertEqual(self.store_lines("""
            store.set("a", ("x"):rep(866))
            store.set("b", 1)
            print(select(2, pcall(store.set, "b", 128)))
        """), [('limit: store.set: the store "s" would pass the limit store_size (1000 bytes); '
                "delete some keys, or raise it")])
        self.assertEqual(self.observer.request("stores")["rows"][0]["bytes"], 1000)
        self.daemon.stop()
        self.start_daemon(store_size=256)
        self.assertEqual(self.store_lines("""
            store.set("b", 2)
            print((pcall(store.set, "c", 1)))
            store.set("a", nil)
            store.set("c", 3)
        """), ["false"])
        self.assertEqual(self.stored(), {"b": 2, "c": 3})

    def test_a_store_counts_as_the_daemons_memory_and_not_as_the_heap(self):
        self.start_daemon(memory="8MiB", isolate_memory="1MiB")
        [line] = self.store_lines("""
            local value, count = ("x"):rep(100000), 0
            while pcall(store.set, tostring(count), value) do count = count + 1 end
            for key = 0, count do store.set(tostring(key), nil) end
            print(count)
        """)
        self.assertIn(int(line), range(70, 84))

    def test_rewriting_keys_does_not_grow_the_unit(self):
        self.start_daemon(memory="4MiB")
        self.store_lines("""
            local value = ("x"):rep(20000)
            for count = 1, 1000 do
              store.set("same", {count, value})
              store.set(value:sub(1, 1000) .. count, value)
              store.set(value:sub(1, 1000) .. count, nil)
            end
        """)
        self.assertEqual(self.stored(), {"same": [1000, "x" * 20000]})

    def test_the_manuals_first_example(self):
        page = (harness.SOURCE / "docs/store.md").read_text()
        self.write_file("counter.lua", re.search(r"```lua\n(.*?)```", page, re.DOTALL)[1])
        session = re.search(r"```console\n(.*?)```", page, re.DOTALL)[1]
        for words, hidden, shown in re.findall(r"\$ isoport (.*?)( >/dev/null)?\n([^$]*)", session):
            output = self.cli_output(*words.split())
            self.assertEqual("" if hidden else output, shown)
        self.assertEqual(self.stored("totals"), {"total": 7})


class Units(StoreTest):
    def assert_keys(self, client, *keys):
        self.assertEqual(client.call("svc", "return store.keys()"), list(keys))
        self.assertEqual(list(self.stored()), list(keys))

    def test_an_error_discards_the_writes_since_the_last_suspension(self):
        client = self.start_interpreter()
        with self.refused("failed", "on purpose"):
            client.call("svc", """store.set("a", 1) store.set("b", 1) iso.sleep(0)
                                  store.set("a", nil) store.set("b", 2) store.set("c", 1)
                                  error("on purpose")""")
        client.post("svc", 'store.set("d", 1) error("on purpose")')
        with self.refused("failed", "the reply"):
            client.call("svc", 'store.set("e", 1) return print')
        self.assert_keys(client, "a", "b")
        self.assertEqual(self.stored(), {"a": 1, "b": 1})

    def test_a_caught_error_discards_nothing(self):
        client = self.start_interpreter()
        client.call("svc", """store.set("a", 1)
                              pcall(function() store.set("b", 1) error("caught") end)
                              iso.run_zoned(function() store.set("c", 1) error("caught") end,
                                            {on_error = type})""")
        self.assert_keys(client, "a", "b", "c")

    def test_every_kind_of_event_is_a_unit_of_its_own(self):
        client = self.start_interpreter(errors_are_fatal=False)
        client.call("svc", """
            local function fail(key) return function() store.set(key, 1) error("on purpose") end end
            store.set("handler", 1)
            iso.microtask(fail("microtask"))
            iso.microtask(function() store.set("later microtask", 1) end)
            iso.timer(0, fail("timer"))
            local caught = iso.future(fail("future")):catch(type):next(fail("callback")):catch(type)
            iso.run_zoned(function()
              iso.timer(0, fail("timer in a zone"))
              iso.port(fail("handler in a zone")):send(1)
            end, {on_error = function() store.set("on_error", 1) end})
            caught:await()
            iso.sleep(0)
        """)
        self.assert_keys(client, "handler", "later microtask", "on_error")

    def test_neither_a_time_slice_nor_a_blocked_send_ends_a_unit(self):
        self.start_daemon(mailbox_size="4KiB")
        client = self.start_interpreter()
        sink = self.spawn_lua('local iso = require "isoport"; iso.register("sink", iso.port())')
        with self.refused("failed", "full"):
            client.call("svc", """
                store.set("a", 1)
                local began = iso.now()
                while iso.now() < began + 60 do end
                local _, why
                repeat _, why = iso.send("sink", ("x"):rep(1000), {timeout = 10}) until why
                error(why)""")
        self.assert_keys(client)
        self.cli_output("kill", sink)

    def test_a_kill_or_a_fatal_error_discards_the_open_unit(self):
        for ending in ('iso.current():kill("immediate")', 'error("fatal")', 'local _ = ("x"):rep(1 << 27)'):
            result = self.run_with_store(f"""
                store.set("kept", (store.get("kept") or 0) + 1)
                iso.sleep(0)
                store.set("lost", 1)
                {ending}""")
            self.assertEqual(result.returncode, 1, result)
        self.assertEqual(self.stored(), {"kept": 3})

    def test_exit_commits_and_runs_no_more_code(self):
        self.assertEqual(self.store_lines("""
            iso.microtask(function() print("microtask") end)
            iso.timer(0, function() print("timer") end)
            store.set("a", 1)
            coroutine.wrap(function() pcall(iso.exit) end)()
            print("after")
        """), [])
        self.assertEqual(self.stored(), {"a": 1})

    def test_a_stop_hook_writes_when_the_daemon_stops(self):
        self.spawn_with_store('iso.port(); iso.on_stop(function() store.set("stopped", true) end)')
        self.assertEqual(self.daemon.stop(), 0)
        self.start_daemon()
        self.assertEqual(self.stored(), {"stopped": True})
