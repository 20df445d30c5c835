"""`isoport backup` writes a consistent, synced and private copy while the queues go on."""

import errno
import os
import shutil
import stat

import pytest

from access_case import ALICE, AccessTest, needs_root, rule
from build_tree import SOURCE
from container_case import IN_USER_NAMESPACE, ContainerTest
from faulty_disk import FaultyDisk
from manual_case import PageTest
from state_case import StateTest

LARGE = [bytes([number]) * 200_000 for number in range(25)]
OWN_FILE = "is among a daemon's own files; back up to another folder"


class Manual(PageTest):
    def test_backing_up_and_restoring_work_as_the_page_says(self):
        self.follow((SOURCE / "docs/state.md").read_text() + "```console\n$ kill %1; wait\n```\n")


class BackupTest(StateTest):
    def setUp(self):
        super().setUp()
        self.copies = self.folder / "copies"
        self.copies.mkdir()
        self.copy = self.copies / "copy.db"

    def restore(self):
        self.assertEqual(self.sql("PRAGMA integrity_check", self.copy), [("ok",)])
        self.stop()
        shutil.rmtree(self.state)
        self.state.mkdir()
        shutil.copyfile(self.copy, self.database)
        self.start()

    def assert_fails(self, path, text):
        result = self.run_cli("backup", path)
        self.assertEqual((result.returncode, result.stdout, result.stderr), (1, "", f"isoport: {text}\n"))


@pytest.mark.asan
class Command(BackupTest):
    def test_the_copy_is_one_private_file_with_all_that_was_confirmed(self):
        self.start_with_jobs(*LARGE[:8])
        self.assertEqual(self.cli_output("backup", "copies/copy.db", umask=0), "")
        self.enqueue("later")
        self.assertEqual(list(self.copies.iterdir()), [self.copy])
        self.assertEqual(stat.S_IMODE(self.copy.stat().st_mode), 0o600)
        self.restore()
        self.enqueue("restored")
        self.crash_and_start()
        self.assertEqual(self.drain(), [*LARGE[:8], "restored"])

    def test_small_limits_make_small_pieces(self):
        self.start("--limit", "message_size=1KiB", "--limit", "mailbox_size=4KiB")
        self.client.request("queue_create", name="work")
        self.enqueue("first")
        self.cli_output("backup", self.copy)
        self.restore()
        self.assertEqual(self.drain(), ["first"])

    def test_a_daemon_without_queues_gives_an_empty_copy(self):
        self.start()
        self.cli_output("backup", self.copy)
        self.assertEqual(self.sql("SELECT * FROM queues", self.copy), [])

    def test_the_file_is_synced_before_it_replaces_the_old_one_and_then_its_folder_is(self):
        self.start_with_jobs("first")
        disk = FaultyDisk(self)
        self.copy.write_text("old")
        with disk.stalled():
            backup = self.start_cli("backup", self.copy)
            disk.wait_for_sync()
            self.assertEqual(self.copy.read_text(), "old")
        self.assertEqual(backup.wait(), 0)
        self.assertEqual([disk.synced[0].parent, *disk.synced[1:]], [self.copies, self.copies])
        self.assertEqual(self.sql("SELECT count(*) FROM ready_jobs", self.copy), [(1,)])

    def test_a_failure_or_a_kill_leaves_the_old_file_and_nothing_else(self):
        self.start_with_jobs("first")
        disk = FaultyDisk(self)
        self.copy.write_text("old")
        with disk.full():
            self.assert_fails(self.copy, f"limit: cannot write {self.copy}: {os.strerror(errno.ENOSPC)}")
        with disk.failing_syncs():
            self.assert_fails(self.copy, f"failed: cannot write {self.copy}: {os.strerror(errno.EIO)}")
        self.assertEqual(list(self.copies.iterdir()), [self.copy])
        with disk.stalled():
            backup = self.start_cli("backup", self.copy)
            disk.wait_for_sync()
            backup.kill()
        self.assertEqual(self.copy.read_text(), "old")

    def test_the_daemons_own_files_are_refused_under_any_path(self):
        self.start_with_jobs("first")
        before = self.files()
        (self.folder / "alias").symlink_to(self.state)
        for path in self.database, self.log_file, self.manifest, "alias/isoport.db":
            self.assert_fails(path, f"invalid: {path} {OWN_FILE}")
        self.copy.symlink_to(self.database)
        for path in self.copy, self.copies, "copies/":
            self.assert_fails(path, f"invalid: {path} is not a plain file; name the file to write")
        self.assertEqual(self.files(), before)

    def test_a_dash_is_not_taken_for_a_file(self):
        self.start_with_jobs("first")
        result = self.run_cli("backup", "-")
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("a backup cannot go to standard output", result.stderr)

    def test_a_database_that_the_backup_itself_creates_is_refused_too(self):
        self.state.mkdir()
        self.start()
        self.assert_fails(self.database, f"invalid: {self.database} {OWN_FILE}")
        self.client.request("queue_create", name="work")

    def test_a_missing_folder(self):
        self.start()
        self.assert_fails("no/copy.db", "not_found: cannot write no/copy.db: No such file or directory")


class Restoring(BackupTest):
    def setUp(self):
        super().setUp()
        self.start_with_jobs("first")
        self.cli_output("backup", self.copy)
        self.enqueue("later")

    def test_no_id_is_given_out_again(self):
        highest = self.enqueue("latest")
        self.restore()
        self.crash_and_start()
        self.assertGreater(self.enqueue("restored"), highest + 10**9)
        self.assertEqual(self.drain(), ["first", "restored"])

    def test_over_the_database_of_a_stopped_daemon(self):
        self.stop()
        shutil.copyfile(self.copy, self.database)
        self.start()
        self.assertEqual(self.drain(), ["first"])

    def test_over_the_database_of_a_crashed_daemon_whose_log_must_go(self):
        self.daemon.kill()
        shutil.copyfile(self.copy, self.database)
        before = self.files()
        self.start()
        self.assert_refuses_jobs("failed", f"{self.database} is a backup, but isoport.db-wal is left from")
        self.stop()
        self.assertEqual(self.files(), before)
        self.log_file.unlink()
        self.start()
        self.crash_and_start()
        self.assertEqual(self.drain(), ["first"])


@pytest.mark.tsan
class Pieces(BackupTest):
    def setUp(self):
        super().setUp()
        self.start_with_jobs(*LARGE[:8])
        self.reader = self.connect()
        self.piece = self.reader.request("backup")

    def read_the_rest(self):
        data = self.piece["bytes"]
        while self.piece["next"]:
            self.assertEqual(self.piece["next"], len(data))
            self.piece = self.reader.request("backup", cursor=self.piece["next"])
            data += self.piece["bytes"]
        self.copy.write_bytes(data)

    def test_queues_go_on_and_the_copy_stays_as_it_was_at_its_start(self):
        self.assertEqual(self.drain(), LARGE[:8])
        self.post_all(LARGE)  # more than a checkpoint waits for
        self.read_the_rest()
        self.restore()
        self.assertEqual(self.drain(), LARGE[:8])

    def test_a_second_backup_waits_until_the_first_has_ended(self):
        with self.refused("exists", "another backup is in progress"):
            self.client.request("backup")
        with self.refused("invalid", "this client has no backup in progress"):
            self.client.request("backup", cursor=self.piece["next"])
        second = self.start_cli("backup", self.copies / "second.db")
        self.wait_until(lambda: self.rows("clients", pid=second.pid), "the command to connect")
        self.read_the_rest()
        self.assertEqual(second.wait(), 0)
        self.assertEqual((self.copies / "second.db").read_bytes(), self.copy.read_bytes())

    def test_a_reader_that_has_left_holds_nobody_up(self):
        self.reader.close()
        self.wait_until(lambda: not self.rows("clients", id=self.reader.hello["id"]), "the reader to be gone")
        self.assertEqual(self.client.request("backup"), self.piece)

    def test_a_cursor_past_the_end_gives_nothing(self):
        self.assertEqual(self.reader.request("backup", cursor=2**64 - 1), {"next": None, "bytes": b""})


class FullDisk(BackupTest):
    def test_a_backup_that_has_to_give_way_fails(self):
        disk = FaultyDisk(self)
        self.start_with_jobs(*LARGE[:8])
        piece = self.client.request("backup")
        self.enqueue("later")
        with disk.full("*-wal"), self.refused("limit"):
            self.enqueue("refused")
        with self.refused("failed", "the state could not be held still until the backup was complete"):
            self.client.request("backup", cursor=piece["next"])


class Sandbox(BackupTest, ContainerTest):
    def test_the_daemon_need_not_see_the_folder(self):
        hide = [*IN_USER_NAMESPACE, "--mount", "sh", "-c",
                'mount -t tmpfs -r tmpfs copies && exec "$@"', "sh"]
        self.need(*hide)
        self.start_with_jobs("first", wrapper=hide)
        self.cli_output("backup", self.copy)
        self.restore()
        self.assertEqual(self.drain(), ["first"])


@needs_root
class Rights(AccessTest):
    def test_only_an_administrator_may_back_up(self):
        self.start_with(rule(ALICE, send=["*"], own=["*"], inspect=True))
        with self.refused("denied"):
            self.connect_as(ALICE).request("backup")
