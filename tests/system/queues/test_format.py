"""The stored format. Every later version must open each dump in the folder formats, and find all that is in
it. tests/system/tools/record_format.py says what that is."""

import contextlib
import json
import os
import sqlite3
from pathlib import Path

from faulty_disk import FaultyDisk
from harness import ISOPORTD
from state_case import StateTest

FORMATS = Path(__file__).parent / "formats"
SCHEMA = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
DONE, RETRIED, FAILED, HEAD, HELD, DELAYED, CANCELLED, READY, POSTED, REMOTE, HIGHEST = range(1, 12)


def load(version, path, is_backup=False):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript((FORMATS / f"{version}.sql").read_text())
        if not is_backup:
            connection.execute("PRAGMA journal_mode = WAL")  # as a daemon leaves it


class Format1(StateTest):
    version, highest_id = 1, HIGHEST

    def setUp(self):
        super().setUp()
        self.state.mkdir()
        load(self.version, self.database)
        # A key belongs to a uid, and the dump was made by root.
        self.sql(f"UPDATE job_keys SET sender = {os.geteuid()} WHERE sender = 0")
        self.start()

    def job(self, id):
        return {key: value for key, value in self.client.request("job", id=id).items()
                if key not in ("id", "age_ms", "due_ms")}

    def test_the_queues_have_their_settings_and_counts(self):
        keys = "attempts", "backoff_ms", "timeout_ms", "ordered", "max_size", "keep_ms", "waiting", "failed"
        self.assertEqual({row["name"]: [row[key] for key in keys] for row in self.rows("queues")
                          if not row["capture"]}, {
            "work": [3, 300_000, 60_000, False, 1 << 20, 99 * 365 * 86_400_000, 5, 0],
            "once": [1, 1000, 0, False, 1 << 30, 86_400_000, 0, 1],
            "uplink": ["forever", 300_000, 0, True, 1 << 30, 86_400_000, 2, 0]})

    def test_each_job_has_its_state(self):
        def of(queue, state, attempts, **more):
            return {"queue": queue, "state": state, "attempts": attempts, "uid": 0, **more}

        self.assertEqual([self.job(id) for id in (DONE, RETRIED, FAILED, HEAD, HELD, DELAYED, CANCELLED)], [
            of("work", "done", 1, key="order-17", result={"size": [640, 480]}),
            of("work", "waiting", 1, error="once"),
            of("once", "failed", 1, error="out of paper", message="failed"),
            of("uplink", "waiting", 1, error="no link"), of("uplink", "waiting", 0), of("work", "waiting", 0),
            of("work", "cancelled", 0)])
        self.assertEqual(self.job(REMOTE),
                         {"queue": "work", "state": "waiting", "attempts": 0, "node": "a", "key": "remote-1"})

    def test_the_jobs_that_are_due_run(self):
        self.wait_until(lambda: "due_ms" not in self.client.request("job", id=RETRIED), "the retry to be due")
        worker = self.join(concurrency=10)
        jobs = [worker.receive() for _ in range(4)]
        found = [(job.info["job"], job.info["attempt"], job.sender[1], job.message) for job in jobs]
        self.assertEqual(found, [
            (RETRIED, 2, 0, "retried"), (READY, 1, 0, {"ready": [1, -2.5, None, True, b"\x00\xff", "é"]}),
            (POSTED, 1, 0, "posted"), (REMOTE, 1, None, "from a node")])
        for job in jobs:
            worker.reply(job, None)
        self.enqueue("new")
        self.assertEqual(worker.receive().message, "new")
        self.assertGreater(self.client.request("job", id=DELAYED)["due_ms"], 0)

    def test_a_failed_job_can_be_retried(self):
        self.client.request("job_retry", id=FAILED)
        self.assertEqual(self.drain("once"), ["failed"])

    def test_the_ordered_queue_is_held_until_its_head_is_gone(self):
        worker = self.join("uplink")
        self.enqueue("later", "uplink")
        self.assertEqual(self.job(HELD)["state"], "waiting")
        self.client.request("job_cancel", id=HEAD)
        self.assertEqual(worker.receive().message, "held")

    def test_keys_are_known_and_no_id_is_used_again(self):
        self.assertEqual(self.enqueue("repeat", key="order-17"), DONE)
        self.assertEqual(self.enqueue("new"), self.highest_id + 1)

    def test_the_store_has_its_values(self):
        self.assertEqual([json.loads(line) for line in self.cli_output("store", "ledger").splitlines()], [
            {"key": "total", "value": 42}, {"key": "user/ann", "value": {"name": "Ann", "tags": ["a", "b"]}}])
        script = 'print(require("isoport.store").get("total"))'
        self.assertEqual(self.lua_lines(script, "--grant", "store=ledger"), ["42"])


class Format2(Format1):
    version, highest_id = 2, HIGHEST + 3

    def test_the_queues_capture_and_their_jobs_have_their_names(self):
        self.assertEqual({row["name"]: row["capture"] for row in self.rows("queues") if row["capture"]},
                         {"alarms": ["alarm.*", "door"], "doors": ["door"]})
        jobs = [self.job(id) for id in range(HIGHEST + 1, HIGHEST + 4)]
        self.assertCountEqual([(job["queue"], job["name"], job["state"], job.get("message")) for job in jobs],
                              [("alarms", "door", "failed", "open"), ("doors", "door", "waiting", None),
                               ("alarms", "alarm.smoke", "waiting", None)])
        self.client.post("alarm.flood", "cellar", publish=True)
        self.assertEqual(self.drain("alarms"), ["kitchen", "cellar"])

    def test_the_retained_values_are_there(self):
        subscriber = self.connect()
        subscriber.request("register", name="site.*", port=subscriber.open(), kind="topic")
        values = subscriber.receive(), subscriber.receive()
        self.assertEqual([(each.info["name"], each.message) for each in values],
                         [("site.blob", bytes(range(256)) * 2), ("site.hall", {"celsius": 19.5})])


class Migration(StateTest):
    """From format 1 to format 2."""

    def setUp(self):
        super().setUp()
        self.state.mkdir()
        self.disk = FaultyDisk(self)

    def assert_migrated(self):
        self.assertEqual(self.client.request("job", id=FAILED)["message"], "failed")
        self.client.request("queue_create", name="new", capture=["*"])
        self.client.post("site.hall", "warm", retain=True)
        self.assertEqual(self.drain("new"), ["warm"])
        self.assertEqual({row["name"]: row["waiting"] for row in self.rows("queues")},
                         {"work": 5, "once": 0, "uplink": 2, "new": 0})
        self.stop()
        self.assertEqual(self.sql("PRAGMA integrity_check"), [("ok",)])
        load(2, self.folder / "recorded.db")
        self.assertEqual(self.sql(SCHEMA), self.sql(SCHEMA, self.folder / "recorded.db"))

    def test_a_backup_opens_and_its_ids_skip_ahead(self):
        load(1, self.database, is_backup=True)
        self.start()
        self.assertGreater(self.enqueue("new", "once", delay_ms=60_000), 10**9)
        self.client.request("job_delete", id=self.client.request("jobs", name="once")["rows"][-1]["id"])
        self.assert_migrated()

    def test_it_waits_while_the_disk_is_full(self):
        load(1, self.database)
        with self.disk.full():
            self.start()
            with self.refused("limit", "the disk is full"):
                self.client.request("job", id=FAILED)
        self.assert_migrated()

    def test_a_crash_in_its_commit_loses_nothing(self):
        load(1, self.database)
        with self.disk.stalled("*-wal"):
            daemon = self.start_program(ISOPORTD, "--socket", self.socket_path, "--state", self.state)
            self.disk.wait_for_sync()
            daemon.kill()
        self.start()
        self.assert_migrated()

    def test_it_does_not_rewrite_a_backlog(self):
        load(1, self.database)
        self.sql("WITH RECURSIVE ids (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM ids WHERE n < 20000) "
                 "INSERT INTO ready_jobs SELECT (1 << 49) + n, 0, 0, 0, 0, NULL, 0, zeroblob(100) FROM ids")
        self.start()
        self.assertLess(self.log_file.stat().st_size, self.database.stat().st_size / 20)
        self.stop()
        self.assertEqual(self.sql("PRAGMA user_version"), [(2,)])


class Versions(StateTest):
    def setUp(self):
        super().setUp()
        self.start_with_jobs("first")
        self.stop()
        [(self.version,)] = self.sql("PRAGMA user_version")

    def test_the_tables_change_only_with_the_version(self):
        self.assertEqual({path.stem for path in FORMATS.glob("*.sql")},
                         {str(version) for version in range(1, self.version + 1)}, "record the new format")
        load(self.version, self.folder / "recorded.db")
        for query in SCHEMA, "PRAGMA application_id", "PRAGMA auto_vacuum":
            self.assertEqual(self.sql(query), self.sql(query, self.folder / "recorded.db"),
                             "add a migration in daemon/disk/schema.c, and raise FORMAT_VERSION")

    def assert_refused_untouched(self):
        before = self.files()
        self.start()
        self.join()
        self.assert_refuses_jobs("failed", f"{self.database} has format {self.version + 1}, which is newer "
                                           f"than this daemon's {self.version}; upgrade isoport")
        self.stop()
        self.assertEqual(self.files(), before)

    def test_a_newer_format_is_refused_untouched(self):
        self.sql(f"PRAGMA user_version = {self.version + 1}")
        self.assert_refused_untouched()
        self.sql(f"PRAGMA user_version = {self.version}")
        self.start()
        self.assertEqual(self.drain(), ["first"])

    def test_so_is_one_whose_migration_is_still_in_the_log(self):
        with contextlib.closing(sqlite3.connect(self.database, isolation_level=None)) as connection:
            connection.execute("ALTER TABLE queues RENAME TO lines")
            connection.execute(f"PRAGMA user_version = {self.version + 1}")
            crashed = self.files()
        for name, data in crashed.items():
            (self.state / name).write_bytes(data)
        self.assert_refused_untouched()

    def test_a_migration_that_fails_halfway_changes_nothing(self):
        self.database.unlink()
        self.manifest.unlink()
        for statement in "PRAGMA application_id = 0x69736f70", "CREATE TABLE job_keys (in_the_way)":
            self.sql(statement)
        before = self.sql(SCHEMA)
        self.start()
        with self.refused("failed", "table job_keys already exists"):
            self.client.request("queue_create", name="work")
        self.stop()
        self.assertEqual((self.sql(SCHEMA), self.sql("PRAGMA user_version")), (before, [(0,)]))
