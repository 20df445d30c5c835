"""A disk that is full or failing, and a folder that is not the daemon's to use, lose nothing that was
confirmed. The daemon says what is wrong, and goes on without a restart once the cause is gone."""

import contextlib
import os
import resource
import shutil
import sqlite3
import stat
import time
from pathlib import Path

import pytest

import harness
import wire
from access_case import ALICE, BOB, needs_root
from container_case import IN_USER_NAMESPACE, ContainerTest
from faulty_disk import FaultyDisk
from state_case import StateTest

FULL = "the disk is full; free some space"
BROKEN = "Input/output error; check the disk and the kernel's log"
LARGE = b"x" * 200_000


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


class FaultyTest(StateTest):
    def setUp(self):
        super().setUp()
        self.disk = FaultyDisk(self)


@pytest.mark.asan
class Faults(FaultyTest):
    def check_recovery(self, fault, code, text):
        self.start_with_jobs("before")
        with fault:
            self.assert_refuses_jobs(code, text)
        self.enqueue("after")
        self.daemon.wait_for_output(f"the state in {self.state} can be written again")
        self.crash_and_start()
        self.assertEqual(self.drain(), ["before", "after"])

    def test_a_full_disk(self):
        self.check_recovery(self.disk.full(), "limit", f"cannot write {self.database}: {FULL}")

    def test_a_failing_sync(self):
        self.check_recovery(self.disk.failing_syncs(), "failed", f"cannot sync {self.database}: {BROKEN}")

    def test_a_job_whose_sync_failed_does_not_appear_after_a_crash(self):
        self.start_with_jobs("before")
        with self.disk.failing_syncs():
            with self.refused("failed", "cannot sync"):
                self.enqueue("refused")
            self.daemon.kill()
        self.start()
        self.assertEqual(self.drain(), ["before"])

    def test_a_completion_that_could_not_be_written_is_not_reported_and_not_lost(self):
        [job] = self.start_with_jobs("first")
        worker = self.join()
        delivery = worker.receive()
        with self.disk.failing_syncs():
            worker.reply(delivery, "result")
            self.daemon.wait_for_output("nothing can be stored")
            self.assertNotEqual(self.client.request("job", id=job)["state"], "done")
            self.daemon.kill()
        self.start()
        self.assertEqual(self.drain(), ["first"])

    def check_first_use(self, fault, code, text):
        self.start()
        with fault, self.refused(code, text):
            self.client.request("queue_create", name="work")
        self.client.request("queue_create", name="work")
        self.enqueue("first")
        self.crash_and_start()
        self.assertEqual(self.drain(), ["first"])
        self.assertEqual(self.files().keys(), {"isoport.db", "isoport.db-wal", "isoport.db-manifest"})

    def test_a_full_disk_at_first_use(self):
        self.check_first_use(self.disk.full(), "limit", FULL)

    def test_a_full_disk_in_the_first_migration(self):
        self.check_first_use(self.disk.full("*-wal"), "limit", FULL)

    def test_a_failing_sync_at_first_use(self):
        self.check_first_use(self.disk.failing_syncs("*.db-new"), "failed", BROKEN)

    def test_a_failing_sync_of_the_folder(self):
        self.check_first_use(self.disk.failing_syncs("*/state"), "failed", BROKEN)

    def check_start(self, fault, code, text):
        self.start_with_jobs("before")
        self.daemon.kill()
        with fault:
            self.start()
            self.assert_refuses_jobs(code, text)
        self.assertEqual(self.drain(), ["before"])

    def test_a_start_on_a_full_disk(self):
        self.check_start(self.disk.full(), "limit", f"cannot write {self.database}: {FULL}")

    def test_a_start_while_syncs_fail(self):
        self.check_start(self.disk.failing_syncs(), "failed", f"cannot sync {self.database}: {BROKEN}")

    def test_a_stop_while_syncs_fail_keeps_the_log(self):
        self.start_with_jobs("before")
        with self.disk.failing_syncs():
            self.stop()
        self.assertTrue(self.log_file.exists())
        self.start()
        self.assertEqual(self.drain(), ["before"])


class Syncs(FaultyTest):
    def test_the_new_folder_and_its_parents_are_synced_before_the_first_confirmation(self):
        self.state = self.folder / "new" / "state"
        self.start_with_jobs()
        self.assertEqual(self.disk.synced[:7], [self.folder, self.state.parent, self.state / "isoport.db-new",
                                                self.state / "isoport.db", self.state, self.state.parent,
                                                self.state / "isoport.db-wal"])

    def test_a_folder_that_somebody_has_copied_is_synced_before_the_first_confirmation(self):
        self.start_with_jobs("before")
        self.stop()
        self.state = shutil.copytree(self.state, self.folder / "copy")
        before = len(self.disk.synced)
        self.start()
        self.assertEqual(self.disk.synced[before:], [])
        self.enqueue("after")
        self.assertEqual(self.disk.synced[before:][:3], [self.state / "isoport.db", self.state, self.folder])

    def test_a_job_costs_one_sync(self):
        self.start_with_jobs("first")
        before = len(self.disk.synced)
        self.enqueue("second")
        self.assertEqual(self.disk.synced[before:], [self.log_file])

    def test_nothing_is_added_to_the_log_of_a_daemon_that_crashed(self):
        self.start_with_jobs("before")
        self.crash_and_start()
        with self.disk.failing_syncs("*/isoport.db"), self.refused("failed", "cannot sync"):
            self.enqueue("refused")
        self.assertEqual(self.drain(), ["before"])


class Checkpoints(FaultyTest):
    def test_the_log_stays_short(self):
        self.start_with_jobs(*[LARGE] * 50)
        self.assertLess(self.log_file.stat().st_size, 5 << 20)

    def test_a_failed_checkpoint_is_logged_and_loses_nothing(self):
        self.start_with_jobs()
        with self.disk.failing_syncs("*/isoport.db"):
            for _ in range(45):
                self.enqueue(LARGE)
            self.daemon.kill()
        self.assertEqual(self.daemon.log.count(
            f"the log of the state cannot be emptied, and grows for now: cannot sync {self.database}"), 1)
        self.start()
        self.assertEqual(self.drain(), [LARGE] * 45)

    @pytest.mark.scale
    def test_the_log_does_not_grow_for_ever_while_checkpoints_fail(self):
        self.start_with_jobs()
        confirmed = 0
        with self.disk.full("*/isoport.db"), self.refused("limit", FULL):
            while confirmed < 400:
                self.enqueue(LARGE)
                confirmed += 1
        self.assertIn(self.log_file.stat().st_size >> 20, range(64, 70))
        self.assertEqual(self.drain(), [LARGE] * confirmed)
        self.assertLessEqual(self.log_file.stat().st_size, 16 << 20)


class SmallDisk(StateTest, ContainerTest):
    """The state is on a tmpfs of 2 MiB, which only the daemon's mount namespace has."""

    def setUp(self):
        super().setUp()
        self.state.mkdir()
        mount = [*IN_USER_NAMESPACE, "--mount", "sh", "-c",
                 'mount -t tmpfs -o size=2m tmpfs state && exec "$@"', "sh"]
        self.need(*mount)
        self.start_with_jobs(wrapper=mount)
        self.inside = Path(f"/proc/{self.daemon.pid}/root{self.state}")

    def fill_with_jobs(self):
        """Returns the messages that were confirmed. A refusal may come while the log is being emptied."""
        confirmed, refusals = [], 0
        while refusals < 5:
            message = f"{len(confirmed):020000}"
            try:
                self.enqueue(message)
                confirmed.append(message)
            except wire.Refused as refusal:
                self.assertEqual(refusal.error["code"], "limit")
                self.assertIn(f"cannot write {self.database}: {FULL}", refusal.error["message"])
                refusals += 1
        self.assertGreater(len(confirmed), 10)
        return confirmed

    def test_workers_can_drain_a_backlog_that_has_filled_the_disk(self):
        confirmed = self.fill_with_jobs()
        worker = self.join()
        for message in confirmed:
            job = worker.receive()
            self.assertEqual(job.message, message)
            worker.reply(job, None)
            self.assertEqual(self.client.request("job", id=job.info["job"], wait_ms=-1)["state"], "done")
        worker.close()
        self.enqueue(confirmed[0], delay_ms=60_000)

    def test_a_queue_that_has_filled_the_disk_can_be_backed_up_and_deleted(self):
        confirmed = self.fill_with_jobs()
        copy = self.folder / "copy.db"
        self.cli_output("backup", copy)
        self.assertEqual(self.sql("SELECT count(*) FROM ready_jobs", copy), [(len(confirmed),)])
        self.client.request("queue_delete", name="work", force=True)
        self.client.request("queue_create", name="work")
        self.enqueue(confirmed[0])

    def test_so_can_one_whose_small_jobs_take_more_room_than_the_log_has(self):
        def is_stored(count):
            posts = [self.client.start_post("work", "x" * 1000) for _ in range(count)]
            return [self.client.result(post).code for post in posts] == [None] * count

        (self.inside / "filler").write_bytes(bytes(1500 << 10))  # this keeps the log short
        while is_stored(20):
            pass
        (self.inside / "filler").unlink()
        self.wait_until(lambda: not any(is_stored(20) for _ in range(5)), "the disk to be full")
        sizes = [(self.inside / name).stat().st_size for name in ("isoport.db", "isoport.db-wal")]
        self.assertGreater(sizes[0], 2 * sizes[1])
        self.client.request("queue_delete", name="work", force=True)
        self.client.request("queue_create", name="work")
        self.wait_until(lambda: is_stored(20), "room for new jobs")

    def test_a_disk_that_another_program_has_filled(self):
        self.enqueue("before")
        with (self.inside / "filler").open("wb", buffering=0) as filler:
            filler.write(bytes(2 << 20))
        with self.refused("limit", FULL):
            self.enqueue(LARGE)
        (self.inside / "filler").unlink()
        self.enqueue(LARGE)
        self.assertEqual(self.drain(), ["before", LARGE])


class ProcessLimits(StateTest):
    @contextlib.contextmanager
    def limited(self, kind, value):
        before = resource.prlimit(self.daemon.pid, kind)
        resource.prlimit(self.daemon.pid, kind, (value, before[1]))
        yield
        resource.prlimit(self.daemon.pid, kind, before)

    def test_the_limit_on_the_size_of_a_file(self):
        self.start_with_jobs("before")
        with self.limited(resource.RLIMIT_FSIZE, self.log_file.stat().st_size):
            self.assert_refuses_jobs("limit", f"cannot write {self.database}: it has reached the limit on a "
                                              "file's size; raise `ulimit -f` or LimitFSIZE=")
        self.enqueue("after")
        self.crash_and_start()
        self.assertEqual(self.drain(), ["before", "after"])

    def test_running_out_of_descriptors_at_each_step_of_the_first_use(self):
        self.leave_descriptors_to_the_daemon()
        self.start()
        limit, refusals = len(os.listdir(f"/proc/{self.daemon.pid}/fd")) - 1, 0
        while True:
            with self.limited(resource.RLIMIT_NOFILE, limit + refusals):
                error = self.client.result(self.client.start_request("queue_create", name="work")).error
            if not error:
                break
            self.assertEqual(error["code"], "limit", error)
            self.assertIn("the daemon is at its limit on open files", error["message"])
            refusals += 1
        self.assertGreater(refusals, 4)
        self.enqueue("first")
        self.crash_and_start()
        self.assertEqual(self.drain(), ["first"])

    def test_an_open_database_needs_no_more_descriptors(self):
        self.start_with_jobs()
        with self.limited(resource.RLIMIT_NOFILE, 3):
            self.client.request("queue_create", name="other")
            self.post_all([LARGE] * 25, "other")
            self.client.request("queue_delete", name="other", force=True)
            self.enqueue("first")
        self.assertEqual(self.drain(), ["first"])


class OrdinaryUser(StateTest):
    """Modes do not bind root, so under root these daemons run as another user."""

    def start(self):
        if os.geteuid() != 0:
            return super().start()
        program = self.folder / "isoportd"  # the build folder may be closed to that user
        if not program.exists():
            shutil.copy(harness.ISOPORTD, program)
        os.chown(self.folder, ALICE.uid, ALICE.gid)
        return super().start(program=program, user=ALICE.uid, group=ALICE.gid, extra_groups=[])

    def check_start(self, path, mode, text):
        self.start_with_jobs("before")
        self.stop()
        before, old_mode = self.files(), mode_of(path)
        path.chmod(mode)
        self.start()
        self.assert_refuses_jobs("failed", f"{text}: permission denied; let the daemon's user write there")
        self.assertEqual(self.files(), before)
        path.chmod(old_mode)
        self.assertEqual(self.drain(), ["before"])

    def test_a_read_only_folder_at_the_start(self):
        self.check_start(self.state, 0o500, f"cannot write to the state folder {self.state}")

    def test_a_read_only_database_at_the_start(self):
        self.check_start(self.database, 0o400, f"cannot open {self.database}")

    def test_a_worker_gets_its_jobs_once_the_folder_is_writable_though_nothing_is_sent(self):
        self.start_with_jobs("before")
        self.stop()
        self.state.chmod(0o500)
        self.start()
        worker = self.join()
        self.assert_refuses_jobs("failed", f"cannot write to the state folder {self.state}")
        self.state.chmod(0o700)
        self.assertEqual(worker.receive().message, "before")

    def test_a_read_only_parent_at_first_use(self):
        self.start()
        self.folder.chmod(0o500)
        with self.refused("failed", f"cannot create the state folder {self.state}: permission denied"):
            self.client.request("queue_create", name="work")
        self.folder.chmod(0o700)
        self.client.request("queue_create", name="work")

    def test_a_folder_that_becomes_read_only_still_takes_jobs_safely(self):
        self.start_with_jobs("before")
        self.state.chmod(0o500)
        self.enqueue("after")
        self.stop()
        self.state.chmod(0o700)
        self.start()
        self.assertEqual(self.drain(), ["before", "after"])


class ReadOnlyMount(StateTest, ContainerTest):
    def test_the_daemon_starts_and_goes_on_once_the_mount_is_writable(self):
        mount = [*IN_USER_NAMESPACE, "--mount", "sh", "-c", 'mount -o bind,ro state state && exec "$@"', "sh"]
        self.start_with_jobs("before")
        self.daemon.kill()
        self.need(*mount)
        self.start(wrapper=mount)
        self.assert_refuses_jobs(
            "failed", f"cannot write to the state folder {self.state}: the file system is read-only")
        remount = self.run_program("nsenter", f"--target={self.daemon.pid}", "--user", "--mount",
                                   "--preserve-credentials", "mount", "-o", "remount,bind,rw", self.state)
        self.assertEqual(remount.returncode, 0, remount)
        self.assertEqual(self.drain(), ["before"])


class Privacy(StateTest):
    def modes(self):
        return {path.name: mode_of(path) for path in (self.state, *self.state.iterdir())}

    def assert_private(self):
        self.assertEqual(self.modes(), {"state": 0o700, "isoport.db": 0o600, "isoport.db-wal": 0o600,
                                        "isoport.db-manifest": 0o600})

    def test_new_state_is_private_whatever_the_umask(self):
        self.start_with_jobs(umask=0)
        self.assert_private()

    def test_wide_modes_are_narrowed(self):
        self.start_with_jobs("before")
        self.daemon.kill()
        for path in self.state, *self.state.iterdir():
            path.chmod(0o777)
        self.start()
        self.assert_private()

    def test_a_folder_with_other_files_keeps_its_mode_and_is_refused_if_others_can_write(self):
        self.write_file("state/notes", "").chmod(0o644)
        self.state.chmod(0o775)
        self.start()
        with self.refused("failed", f"other users can write to the state folder {self.state}"):
            self.client.request("queue_create", name="work")
        self.assertEqual(self.modes(), {"state": 0o775, "notes": 0o644})
        self.state.chmod(0o755)
        self.client.request("queue_create", name="work")
        self.assertEqual([mode_of(self.state), mode_of(self.database)], [0o755, 0o600])

    @needs_root
    def test_another_users_folder_or_file_is_refused(self):
        self.start_with_jobs()
        for path in self.state, self.database, self.log_file:
            self.enqueue("before")
            self.daemon.kill()
            os.chown(path, BOB.uid, -1)
            self.start()
            self.assert_refuses_jobs("failed",
                                     f"{path} belongs to uid {BOB.uid}, but the daemon runs as uid 0")
            os.chown(path, 0, -1)
            self.assertEqual(self.drain(), ["before"])

    def test_a_link_in_place_of_the_database_is_not_followed(self):
        self.state.mkdir()
        self.database.symlink_to(self.folder / "elsewhere")
        self.start()
        with self.refused("failed", f"{self.database} is a symbolic link"):
            self.client.request("queue_create", name="work")
        self.assertFalse((self.folder / "elsewhere").exists())


class Sharing(StateTest):
    def second_daemon(self):
        return [harness.ISOPORTD, "--socket", self.folder / "second.sock", "--state", self.state]

    def assert_second_daemon_exits(self):
        second = self.run_program(*self.second_daemon())
        self.assertEqual(second.returncode, 1)
        self.assertIn(f"exists: another daemon is using the state folder {self.state};", second.stderr)

    def test_a_second_daemon_exits_and_changes_nothing(self):
        self.start_with_jobs("before")
        before = self.files()
        self.assert_second_daemon_exits()
        self.assertEqual(self.files(), before)
        self.assertEqual(self.drain(), ["before"])

    def test_a_second_daemon_exits_even_if_the_folder_is_still_empty(self):
        self.state.mkdir()
        self.start()
        self.assert_second_daemon_exits()
        self.assertEqual(self.files(), {})

    def test_of_two_daemons_that_started_before_the_folder_existed_the_first_to_use_it_has_it(self):
        self.start()
        other, path = self.start_program(*self.second_daemon()), str(self.folder / "second.sock")
        harness.Daemon.wait_until_ready(other, path)
        with contextlib.closing(wire.Client(path)) as client:
            client.request("queue_create", name="work")
            client.post("work", "the other's")
        with self.refused("failed", "another daemon is using the state folder"):
            self.client.request("queue_create", name="mine")
        self.assertEqual(other.stop(), 0)
        self.client.request("queue_create", name="mine")
        self.assertEqual(self.drain(), ["the other's"])

    def test_other_programs_stay_out_even_after_the_daemon_has_closed_the_file_elsewhere(self):
        self.start_with_jobs()
        with self.refused("invalid"):
            self.client.request("spawn", path=str(self.database))
        with contextlib.closing(sqlite3.connect(self.database, timeout=0)) as connection:
            with self.assertRaisesRegex(sqlite3.OperationalError, "database is locked"):
                connection.execute("SELECT * FROM queues")

    def test_a_program_that_has_the_database_open_holds_the_daemon_up_until_it_ends(self):
        self.start_with_jobs("before")
        self.stop()
        with contextlib.closing(sqlite3.connect(self.database)) as connection:
            connection.execute("SELECT * FROM queues").fetchall()
            self.start()
            self.assert_refuses_jobs("failed", f"another program has {self.database} open; end that program")
        self.assertEqual(self.drain(), ["before"])


class Space(StateTest):
    def setUp(self):
        super().setUp()
        self.start_with_jobs()
        self.client.request("queue_create", name="other")
        self.post_all([LARGE] * 40)
        self.enqueue(LARGE, "other")

    def assert_space_comes_back(self):
        self.wait_until(lambda: sum(path.stat().st_blocks * 512 for path in self.state.iterdir()) < 1 << 20,
                        "the files to shrink")
        [thread] = (path for path in Path(f"/proc/{self.daemon.pid}/task").iterdir()
                    if (path / "comm").read_text() == "isoportd-disk\n")

        def stays_asleep():
            before = (thread / "status").read_text().split("voluntary_ctxt_switches")[1:]
            time.sleep(0.15)  # longer than the pause before a vacuum
            return (thread / "status").read_text().split("voluntary_ctxt_switches")[1:] == before

        self.wait_until(stays_asleep, "the disk thread to sleep")
        self.crash_and_start()
        self.assertEqual(self.drain("other"), [LARGE])

    def test_after_a_backlog_has_drained(self):
        self.assertEqual(len(self.drain()), 40)
        self.assert_space_comes_back()

    def test_after_a_queue_has_been_deleted(self):
        self.client.request("queue_delete", name="work", force=True)
        self.assert_space_comes_back()


class Purging(FaultyTest):
    """The jobs of a deleted queue are removed after the deletion has been confirmed."""

    def rows_left(self):
        self.cli_output("backup", "copy.db")
        tables = "ready_jobs", "delayed_jobs", "ended_jobs", "job_keys", "counters WHERE name LIKE 'del%'"
        return [self.sql(f"SELECT count(*) FROM {table}", self.folder / "copy.db")[0][0] for table in tables]

    def test_a_step_takes_many_small_jobs(self):
        self.start_with_jobs()
        self.post_all(range(1500))
        self.cli_output("backup", "copy.db")  # so that no checkpoint comes in between
        before = len(self.disk.synced)
        self.client.request("queue_delete", name="work", force=True)
        self.wait_until(lambda: len(self.disk.synced) >= before + 2, "the deletion and one step")
        self.assertEqual(self.rows_left(), [0] * 5)

    def test_it_goes_on_after_a_crash_and_a_new_queue_never_sees_those_jobs(self):
        self.start_with_jobs(*[LARGE] * 8)
        self.enqueue("delayed", delay_ms=60_000, key="key")
        self.client.request("job_cancel", id=self.enqueue("cancelled"))
        self.client.request("backup")  # its first piece, so that the purge waits
        self.client.request("queue_delete", name="work", force=True)
        self.client.request("queue_create", name="before")
        self.daemon.kill()
        self.assertEqual(self.sql("SELECT count(*) FROM ready_jobs"), [(7,)])
        with self.disk.full("*-wal"):
            self.start()
            with self.refused("not_found"):
                self.client.request("job", id=8)
        self.client.request("queue_create", name="work")
        self.post_all(["new"], "before")
        self.post_all(["new"])
        self.wait_until(lambda: self.rows_left() == [2, 0, 0, 0, 0], "only the new jobs to be left")
        self.assertEqual([self.drain("before"), self.drain()], [["new"], ["new"]])

    @pytest.mark.tsan
    def test_after_a_crash_it_waits_until_every_queue_has_been_loaded(self):
        self.start_with_jobs(*[LARGE] * 8)
        names = [f"queue{number:03}" for number in range(500)]
        for request in [self.client.start_request("queue_create", name=name) for name in names]:
            self.client.value(request)
        for post in [self.client.start_post(name, "kept") for name in names]:
            self.client.value(post)
        self.client.request("backup")  # its first piece, so that the purge waits
        self.client.request("queue_delete", name="work", force=True)
        self.crash_and_start()
        self.assertEqual(sorted(row["name"] for row in self.rows("queues")), names)
        self.wait_until(lambda: self.rows_left() == [len(names), 0, 0, 0, 0], "only the kept jobs to be left")
