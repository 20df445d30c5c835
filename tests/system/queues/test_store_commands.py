"""Listing, printing and deleting stores, and stores that are damaged."""

import contextlib
import json
import sqlite3

import pytest
from store_case import StoreTest

pytestmark = pytest.mark.asan


class Commands(StoreTest):
    def test_store_prints_json_lines_in_the_order_of_the_keys(self):
        self.store_lines("""
            local deep = 1
            for _ = 1, 30 do deep = {deep} end
            store.set("b\\27[2J", {n = 1}) store.set("a", "text") store.set("deep", deep)
        """)
        self.assertEqual(self.cli_output("store", "s").splitlines(), [
            '{"key":"a","value":"text"}', '{"key":"b\\u001b[2J","value":{"n":1}}',
            '{"key":"deep","value":' + "[" * 30 + "1" + "]" * 30 + "}"])
        self.assertEqual(self.cli_output("store", "s", "--json"), self.cli_output("store", "s"))

    def test_every_page_is_printed_even_with_values_of_the_largest_size(self):
        self.start_daemon(message_size="4KiB")
        self.store_lines("""
            for count = 1, 500 do store.set(("%04d"):format(count), count) end
            for _, letter in ipairs{"x", "y"} do store.set(letter:rep(1024), letter:rep(4093)) end
        """)
        rows = [json.loads(line) for line in self.cli_output("store", "s").splitlines()]
        self.assertEqual(rows, [{"key": f"{count:04}", "value": count} for count in range(1, 501)] +
                         [{"key": letter * 1024, "value": letter * 4093} for letter in "xy"])

    def test_stores_are_listed_and_deleted_unless_they_are_held(self):
        self.start_daemon(message_size="1KiB")  # a page then has one store
        self.store_lines('store.set("a", 1) store.set("b", 1)', name="free")
        self.start_interpreter()
        self.assertEqual(json.loads(self.cli_output("stores", "--json")), [
            {"name": "free", "keys": 2, "bytes": 132, "holder": None, "holder_name": None},
            {"name": "s", "keys": 0, "bytes": 0, "holder": self.handle["id"], "holder_name": "svc"}])
        self.assertEqual(self.cli_output("stores").split()[5:8], ["free", "2", "132"])
        self.assertEqual(self.cli_output("store", "s"), "")
        held = self.run_cli("store", "s", "--delete")
        self.assertEqual(held.returncode, 1)
        self.assertIn("is held by isolate", held.stderr)
        self.assertEqual(self.cli_output("store", "free", "--delete"), "")
        for options in ([], ["--delete"]):
            gone = self.run_cli("store", "free", *options)
            self.assertEqual(gone.returncode, 1)
            self.assertIn('not_found: there is no store "free"', gone.stderr)
        self.assertEqual(self.store_lines("print(#store.keys())", name="free"), ["0"])

    def test_asking_for_a_store_creates_no_database(self):
        for method in ("store", "store_delete"):
            with self.refused("not_found"):
                self.observer.request(method, name="s")
            with self.refused("invalid"):
                self.observer.request(method, name="a\0b")
        with self.refused("invalid", "1024 bytes"):
            self.observer.request("store", name="s", after="x" * 1025)
        self.assertEqual(list(self.folder.rglob("isoport.db")), [])

    def test_only_an_administrator_may_use_the_methods(self):
        source = """
            store.set("a", 1)
            store.sync()
            for _, method in ipairs{"stores", "store", "store_delete"} do
              local ok, result = pcall(iso.service, method, method ~= "stores" and {name = "s"} or nil)
              print(ok and #result.rows or result.code)
            end
        """
        self.assertEqual(self.store_lines(source, "--grant", "inspect"), ["denied"] * 3)
        self.assertEqual(self.store_lines(source, "--grant", "admin"), ["1", "1", "invalid"])


class Damage(StoreTest):
    def damage(self, statement):
        self.store_lines('store.set("a", 1) store.set("b", 2)')
        self.daemon.stop()
        [path] = self.folder.rglob("isoport.db")
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)
        self.start_daemon()

    def test_a_changed_value_fails_the_start_and_the_rest_can_be_saved(self):
        self.damage("UPDATE store_values SET value = x'07' WHERE key = x'61'")
        with self.refused("failed", 'the store "s" could not be loaded', 'key "a" is damaged'):
            self.spawn_with_store('error("it ran")')
        printed = self.run_cli("store", "s")
        self.assertEqual((printed.returncode, printed.lines),
                         (1, ['{"key":"a","error":"the value is damaged"}', '{"key":"b","value":2}']))
        self.store_lines("", name="other")
        self.cli_output("store", "s", "--delete")
        self.store_lines("")

    def test_a_value_under_another_key_fails_the_start(self):
        self.damage("UPDATE store_values SET key = x'63' WHERE key = x'61'")
        result = self.run_with_store('print("it ran")')
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn('key "c" is damaged', result.stderr)

    def test_a_missing_value_fails_the_start(self):
        self.damage("DELETE FROM store_values WHERE key = x'61'")
        with self.refused("failed", "it should have 2 keys in 4 bytes, and has 1 in 2"):
            self.spawn_with_store("")
