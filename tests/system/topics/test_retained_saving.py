"""Retained values in the state folder: when they are saved, and what happens when that fails."""

import contextlib
import re
import shutil
import sqlite3
import time

import pytest

import wire
from access_case import ALICE, BOB, AccessTest, needs_root, rule
from faulty_disk import FaultyDisk
from state_case import StateTest

WILL_NOT_SURVIVE = "will not survive a restart"


def read_rows(client, pattern="*", **params):
    rows, after = [], None
    while True:
        page = client.request("retained", name=pattern, after=after, **params)
        rows, after = rows + page["rows"], page["next"]
        if after is None:
            return rows


class SavingTest(StateTest):
    def retain(self, **values):
        for post in [self.client.start_post(name, value, retain=True) for name, value in values.items()]:
            self.client.value(post)

    def clear(self, pattern):
        read_rows(self.client, pattern, clear=True)

    def values(self):
        return {row["name"]: wire.decode(row["encoded"]) for row in read_rows(self.client)}

    def restart(self):
        self.stop()
        self.start()

    def save(self):
        """A backup begins with a save."""
        self.cli_output("backup", self.folder / "copy.db")

    def metric(self, name):
        return int(re.search(rf"^isoport_{name} (\d+)$", self.client.request("metrics"), re.MULTILINE)[1])

    def retain_many(self, count):
        self.lua_lines(f"""
            local iso = require "isoport"
            for n = 1, {count} do iso.publish("site." .. n, {{celsius = n}}, {{retain = true}}) end""")


class Restarts(SavingTest):
    @pytest.mark.asan
    def test_values_their_times_and_their_clearing_survive(self):
        self.start()
        self.retain(small=1, large=bytes(100_000), nil=None, changed=1, cleared=1, again=1)
        self.restart()
        self.clear("cleared")
        self.clear("again")
        self.retain(changed=2, again=2, brief=1)
        self.clear("brief")
        before, size = read_rows(self.client), self.metric("retained_bytes")
        self.restart()
        self.assertEqual(self.values(),
                         {"small": 1, "large": bytes(100_000), "nil": None, "changed": 2, "again": 2})
        self.assertEqual(read_rows(self.client), before)
        self.assertEqual(self.metric("retained_values"), 5)
        self.assertTrue(100_000 < self.metric("retained_bytes") <= size)
        self.clear("again")
        self.retain(again=3)
        self.clear("*")
        self.restart()
        self.assertEqual((self.values(), self.metric("retained_bytes")), ({}, 0))

    def test_a_stop_hook_is_saved_and_the_first_isolate_gets_its_value(self):
        self.write_file("count.lua", """
            local iso = require "isoport"
            local starts = 0
            iso.subscribe("starts", iso.port(function(count) starts = count end))
            iso.on_stop(function() iso.publish("starts", starts + 1, {retain = true}) end)
            iso.register("ready", iso.port(print))""")
        config = self.write_file("isoport.json",
                                 '{"isolates": {"count": {"script": "count.lua", "provides": []}}}')
        for _ in range(3):
            self.start("--config", config)
            self.client.request("lookup", name="ready", wait_ms=wire.FOREVER)
            self.stop()
        self.start()
        self.assertEqual(self.values(), {"starts": 3})

    def test_nothing_is_written_without_a_change(self):
        disk = FaultyDisk(self)
        self.start()
        self.client.post("site.hall", 1, publish=True)
        self.retain(brief=1)
        self.clear("*")
        self.restart()
        self.assertFalse(self.state.exists())
        self.retain(kept=1)
        self.restart()
        before, syncs = self.database.read_bytes(), len(disk.synced)
        self.assertEqual(self.values(), {"kept": 1})
        self.stop()
        self.assertEqual((self.database.read_bytes(), len(disk.synced)), (before, syncs))

    @pytest.mark.tsan
    def test_a_backup_has_the_current_values_which_are_saved_in_batches(self):
        self.start()
        self.retain_many(2500)
        self.save()
        self.assertEqual(self.metric("disk_commits_total"), 3)
        expected = self.values()
        self.retain(later=1)
        self.crash_and_start()
        self.assertEqual(self.values(), expected)
        self.stop()
        shutil.rmtree(self.state)
        self.state.mkdir()
        shutil.copy(self.folder / "copy.db", self.database)
        self.start()
        self.assertEqual((len(expected), self.values()), (2500, expected))

    @pytest.mark.asan
    @pytest.mark.tsan
    def test_a_change_during_a_save_is_saved_later(self):
        disk = FaultyDisk(self)
        self.start()
        self.retain(revived=1)
        self.save()
        self.clear("revived")
        self.retain(changed=1, cleared=1)
        with disk.stalled():
            backup = self.client.start_request("backup")
            disk.wait_for_sync()
            self.retain(changed=2, revived=2)
            self.clear("cleared")
        self.client.value(backup)
        self.restart()
        self.assertEqual(self.values(), {"changed": 2, "revived": 2})


class Failures(SavingTest):
    @pytest.mark.asan
    def test_a_save_that_fails_is_logged_once_and_made_later(self):
        disk = FaultyDisk(self)
        self.start()
        self.retain(cleared=1)
        self.save()
        self.clear("cleared")
        self.retain(kept=1)
        with disk.failing_syncs():
            for _ in range(2):
                self.client.result(self.client.start_request("backup"))
        self.stop()
        self.assertEqual(self.daemon.log.count(WILL_NOT_SURVIVE), 1)
        self.assertIn("the retained values are saved again", self.daemon.log)
        self.start()
        self.assertEqual(self.values(), {"kept": 1})

    def test_without_a_usable_folder_they_work_in_memory(self):
        self.state.write_text("a file is in the way")
        self.start()
        self.retain(kept=1, cleared=1)
        self.clear("cleared")
        self.assertEqual(self.values(), {"kept": 1})
        self.stop()
        self.assertEqual(self.daemon.log.count(WILL_NOT_SURVIVE), 1)

    @pytest.mark.asan
    def test_a_database_that_opens_late_brings_back_nothing_that_was_cleared_or_replaced(self):
        self.start()
        for opens_before_the_stop in True, False:
            self.retain(kept=1, replaced=1, both=1, by_name=1, old_a=1, old_b=1)
            self.stop()
            with contextlib.closing(sqlite3.connect(self.database)) as other:
                other.execute("SELECT * FROM queues").fetchall()
                self.start()
                self.retain(replaced=2, both=2)
                self.daemon.wait_for_output(WILL_NOT_SURVIVE)
                for pattern in "both", "by_name", "old_*":
                    self.clear(pattern)
                self.retain(old_b=2)
            expected = {"kept": 1, "replaced": 2, "old_b": 2}
            if opens_before_the_stop:
                self.client.request("queue_create", name="work")
                self.assertEqual(self.values(), expected)
            self.restart()
            self.assertEqual(self.values(), expected)

    def test_a_damaged_row_is_reported_and_left_out(self):
        changes = {"value": "x'02'", "published": "1", "uid": "7", "has_quota": "1", "name": "'other'"}
        self.start()
        self.retain(intact=1, **dict.fromkeys(changes, 1))
        self.stop()
        for column, value in changes.items():
            self.sql(f"UPDATE retained_values SET {column} = {value} WHERE name = '{column}'")
        self.start()
        self.assertEqual(self.values(), {"intact": 1})
        self.retain(value=3)
        self.stop()
        self.assertCountEqual(re.findall(r'the retained value of "(\w+)" is damaged', self.daemon.log),
                              ["value", "published", "uid", "has_quota", "other"])
        self.start()
        self.assertEqual(self.values(), {"intact": 1, "value": 3})


@needs_root
class Users(AccessTest):
    def fill(self, client, prefix):
        """Retains values until that is refused, and returns how many there were room for."""
        for count in range(100):
            result = client.result(client.start_post(f"{prefix}.{count}", bytes(100_000), retain=True))
            if result.error:
                self.assertIn("half of the limit user_memory", result.error["message"])
                return count
        return self.fail("there is no limit")

    def test_values_count_against_their_publisher_after_a_restart(self):
        rules = rule(ALICE, send=["*"]), rule(BOB, send=["*"])
        self.start_with(*rules, user_memory="4MiB")
        count = self.fill(self.connect_as(ALICE), "before")
        self.assertEqual(self.daemon.stop(), 0)
        self.start_with(*rules, user_memory="4MiB")
        self.assertEqual([self.fill(self.connect_as(user), "after") for user in (ALICE, BOB)], [0, count])
        subscriber = self.connect()
        subscriber.request("register", name="before.0", port=subscriber.open(), kind="topic")
        self.assertEqual(subscriber.receive().sender[1], ALICE.uid)


@pytest.mark.scale
class Scale(SavingTest):
    """shifted_clock moves only the wall clock, so the tests of the 30 s really wait."""

    @pytest.mark.timeout(300)
    def test_changes_are_saved_every_30_s_and_a_failed_save_is_repeated(self):
        disk = FaultyDisk(self)
        self.start()
        for number in range(100):
            self.retain(counter=number)
        self.assertFalse(self.state.exists())
        self.wait_until(lambda: self.metric("disk_commits_total") == 1, "the first save", deadline=60)
        self.retain(second=1)
        with disk.failing_syncs():
            self.wait_until(lambda: WILL_NOT_SURVIVE in self.daemon.log, "the second save", deadline=60)
        self.wait_until(lambda: self.metric("disk_commits_total") == 2, "the third save", deadline=60)
        self.crash_and_start()
        self.assertEqual(self.values(), {"counter": 99, "second": 1})

    @pytest.mark.timeout(300)
    def test_values_that_do_not_change_never_wake_the_daemon(self):
        self.start()
        self.retain(kept=1)
        self.restart()
        self.wait_until(lambda: self.daemon.sleeps_for(0.5), "the start to end")
        self.assertTrue(self.daemon.sleeps_for(32))

    def test_many_values(self):
        def timed(action):
            began = time.monotonic()
            action()
            return f"{time.monotonic() - began:.2f} s"

        def enqueue_during_a_save():
            backup, slowest = self.client.start_request("backup"), 0.0
            while backup not in self.client.results:
                began = time.monotonic()
                self.enqueue(None)
                slowest = max(slowest, time.monotonic() - began)
            print(f"  the slowest enqueue during a save: {slowest * 1000:.0f} ms")

        for count in 100_000, 1_000_000:
            self.start_with_jobs()
            self.retain_many(count)
            print(f"{count} values\n  a stop that saves all: {timed(self.stop)}")
            print(f"  a start: {timed(self.start)}")
            self.assertEqual(self.metric("retained_values"), count)
            self.retain_many(count)
            print(f"  that save: {timed(enqueue_during_a_save)}")
            print(f"  a stop that saves none: {timed(self.stop)}")
            shutil.rmtree(self.state)
