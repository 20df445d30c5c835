"""Damaged files are never repaired, replaced or skipped in silence. They stay as they are, durable operations
are refused, and everything else is served."""

import os
import shutil

import pytest

from faulty_disk import FaultyDisk
from state_case import StateTest

pytestmark = pytest.mark.asan

MESSAGES = [f"message {number} " * 100 for number in range(20)]
PAGE = 4096


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 1]))


class DamageTest(StateTest):
    def damaged(self, cause):
        return f"{self.database} is damaged ({cause}"

    def assert_refused_untouched(self, text):
        """Starts a daemon on the files as they are, and stops it again."""
        before = self.files()
        self.start()
        self.daemon.wait_for_output(text)
        self.join()  # on a name that was free, this would make a pool that accepts the post below
        self.assert_refuses_jobs("failed", text)
        with self.refused("failed", text):
            self.client.request("queue_create", name="new")
        with self.refused("failed", text):
            self.client.request("job", id=1)
        with self.refused("failed", text):
            self.client.request("backup")
        self.stop()
        self.assertEqual(self.files(), before)


class AfterAStop(DamageTest):
    def setUp(self):
        super().setUp()
        self.jobs = self.start_with_jobs(*MESSAGES)
        self.stop()

    def test_an_empty_file(self):
        os.truncate(self.database, 0)
        self.assert_refused_untouched(self.damaged("it is empty); stop the daemon, and restore a backup"))

    def test_a_file_that_is_cut_anywhere_and_then_put_back(self):
        whole = self.database.read_bytes()
        for size in 10, PAGE, len(whole) - PAGE, len(whole) - 1:
            self.database.write_bytes(whole[:size])
            self.assert_refused_untouched(self.damaged("it has been truncated)"))
        self.database.write_bytes(whole)
        self.start()
        self.assertEqual(self.drain(), MESSAGES)

    def test_a_file_that_is_no_database(self):
        overwrite(self.database, 0, b"something else")
        self.assert_refused_untouched(self.damaged("it does not begin as an SQLite database does)"))

    def test_a_wrong_header(self):
        overwrite(self.database, 16, b"\x00\x03")
        self.assert_refused_untouched(self.damaged("its header is wrong)"))

    def test_a_damaged_list_of_tables(self):
        overwrite(self.database, 100, bytes(100))
        self.assert_refused_untouched(self.damaged("SQLite finds it malformed)"))

    def test_a_flipped_byte_in_a_queues_name(self):
        [(page,)] = self.sql("SELECT rootpage FROM sqlite_master WHERE name = 'queues'")
        flip(self.database, self.database.read_bytes().rindex(b"work", (page - 1) * PAGE, page * PAGE))
        self.assert_refused_untouched(self.damaged("a queue's record has a wrong checksum)"))

    def test_a_damaged_backup_is_not_changed_either(self):
        self.sql("PRAGMA journal_mode = DELETE")
        self.sql("UPDATE queues SET name = 'fork'")
        self.assert_refused_untouched(self.damaged("a queue's record has a wrong checksum)"))

    def test_a_missing_table(self):
        self.sql("DROP TABLE queues")
        self.assert_refused_untouched(f"cannot use {self.database}: no such table: queues")

    def test_another_programs_database(self):
        self.database.unlink()
        self.sql("CREATE TABLE recipes (name)")
        self.assert_refused_untouched(f"{self.database} is another program's SQLite database; move it away")

    def test_a_missing_database(self):
        self.database.unlink()
        self.assert_refused_untouched(f"{self.database} is missing, though isoport.db-manifest is there")

    def test_a_configured_queue_keeps_its_name_even_without_the_manifest(self):
        self.manifest.unlink()
        os.truncate(self.database, 0)
        self.start("--config", self.write_file("isoport.json", '{"queues": {"work": {}}}'))
        self.join()
        self.assert_refuses_jobs("failed", self.damaged("it is empty)"))

    def test_an_isolate_is_told_at_once_that_its_post_is_refused(self):
        os.truncate(self.database, 0)
        self.start()
        [printed] = self.lua_lines('print(select(2, require("isoport").send("work", 1)))')
        self.assertEqual(printed.split("\t")[0], "failed")

    def test_the_name_of_a_deleted_queue_is_not_held(self):
        self.start()
        self.client.request("queue_create", name="gone")
        self.client.request("queue_delete", name="gone")
        self.daemon.kill()
        os.truncate(self.database, 0)
        self.start()
        self.client.open("gone")
        with self.refused("exists"):
            self.client.open("work")

    def test_a_damaged_manifest_is_written_again(self):
        self.manifest.write_bytes(b"f" * 16 + b" " + b"f" * 16 + b" 00000000\n\xff\x00\nhalf")
        self.start()
        self.assertEqual(self.drain(), MESSAGES)
        self.assertEqual(self.manifest.read_text().splitlines()[1:], ["work"])

    def test_names_in_a_damaged_manifest_are_checked(self):
        with self.manifest.open("ab") as file:
            file.write(b"\xff\x00\n\n" + b"long" * 100 + b"\nwork\nhalf")
        os.truncate(self.database, 0)
        self.start()
        self.assertEqual([row["name"] for row in self.rows("names")], ["work"])

    def test_a_damaged_page_that_is_met_later(self):
        offset = self.database.read_bytes().index(b"message 15 message 15")
        overwrite(self.database, offset - offset % PAGE, bytes(PAGE))
        before, text = self.files(), self.damaged("SQLite finds it malformed)")
        self.start()
        with self.refused("failed", text):
            self.client.request("job", id=self.jobs[15])
        self.assert_refuses_jobs("failed", text)
        self.stop()
        self.assertEqual(self.files(), before)

    @pytest.mark.tsan
    def test_a_damaged_page_that_a_worker_meets(self):
        while (offset := self.database.read_bytes().find(b"message 0 message 0")) >= 0:
            overwrite(self.database, offset - offset % PAGE, bytes(PAGE))
        before, text = self.files(), self.damaged("SQLite finds it malformed)")
        self.start()
        self.join()
        self.daemon.wait_for_output(text)
        self.assert_refuses_jobs("failed", text)
        self.stop()
        self.assertEqual(self.files(), before)

    def test_a_page_that_hides_jobs_without_an_error_from_sqlite(self):
        [(root,)] = self.sql("SELECT rootpage FROM sqlite_master WHERE name = 'ready_jobs'")
        cell_count = (root - 1) * PAGE + 4
        overwrite(self.database, cell_count, bytes([self.database.read_bytes()[cell_count] - 1]))
        [(visible,)] = self.sql("SELECT count(*) FROM ready_jobs")
        self.assertLess(visible, len(MESSAGES))
        self.start()
        worker = self.join(concurrency=50)
        for job in [worker.receive() for _ in range(visible)]:
            worker.reply(job, None)
        self.daemon.wait_for_output(self.damaged("SQLite finds it malformed)"))
        self.assert_refuses_jobs("failed", self.damaged("SQLite finds it malformed)"))

    def test_jobs_that_are_gone_from_a_sound_database_are_reported_once(self):
        self.sql("DELETE FROM ready_jobs WHERE slot & 255 > 10")
        self.start()
        self.assertEqual(self.drain(), MESSAGES[:10])
        self.assertEqual(self.drain(), [])
        text = 'the queue "work" has lost 10 jobs'
        self.daemon.wait_for_output(text)
        self.stop()
        self.assertEqual(self.daemon.log.count(text), 1)

    def test_a_flipped_byte_in_a_message_fails_that_job_alone(self):
        flip(self.database, self.database.read_bytes().index(b"message 7 message 7"))
        self.start()
        self.assertEqual(self.drain(), MESSAGES[:7] + MESSAGES[8:])
        job = self.client.request("job", id=self.jobs[7])
        self.assertEqual(job["state"], "failed")
        self.assertIn("damaged", job["error"])


class AfterACrash(DamageTest):
    """Half of the jobs are in the database file, and the rest only in the log."""

    def setUp(self):
        super().setUp()
        self.start_with_jobs(*MESSAGES[:10])
        self.stop()
        self.start()
        for message in MESSAGES[10:]:
            self.enqueue(message)
        self.daemon.kill()
        self.lost = self.damaged("its last commits are missing, since isoport.db-wal has been deleted")

    def test_a_deleted_log(self):
        self.log_file.unlink()
        self.assert_refused_untouched(self.lost)

    def test_a_log_that_is_cut_anywhere_and_then_put_back(self):
        whole = self.log_file.read_bytes()
        for size in 0, 40, len(whole) // 2, len(whole) - 1:
            self.log_file.write_bytes(whole[:size])
            self.assert_refused_untouched(self.lost)
        self.log_file.write_bytes(whole)
        self.start()
        self.assertEqual(self.drain(), MESSAGES)

    def test_a_flipped_byte_in_the_log_and_accepting_the_loss(self):
        flip(self.log_file, self.log_file.read_bytes().index(b"message 15 message 15"))
        self.assert_refused_untouched(self.lost)
        self.manifest.unlink()
        self.start()
        self.assertEqual(self.drain(), MESSAGES[:15])

    def test_half_a_commit_that_was_never_confirmed_is_no_damage(self):
        disk = FaultyDisk(self)
        self.start()
        self.enqueue("confirmed")
        with disk.stalled():
            self.client.start_request("enqueue", name="work", message="torn")
            disk.wait_for_sync()
            self.daemon.kill()
        flip(self.log_file, self.log_file.read_bytes().index(b"torn"))
        self.start()
        self.assertEqual(self.drain(), [*MESSAGES, "confirmed"])

    def test_a_look_with_sqlite_empties_the_log_and_is_no_damage(self):
        self.assertEqual(self.sql("PRAGMA integrity_check"), [("ok",)])
        self.assertFalse(self.log_file.exists())
        self.start()
        self.assertEqual(self.drain(), MESSAGES)

    def test_a_missing_database_beside_a_log(self):
        self.database.unlink()
        self.assert_refused_untouched(f"{self.database} is missing, though isoport.db-wal is there")

    def test_an_empty_database_beside_a_log(self):
        os.truncate(self.database, 0)
        self.assert_refused_untouched(self.damaged("it is empty)"))

    def test_a_truncated_database_beside_a_log(self):
        os.truncate(self.database, self.database.stat().st_size - 3 * PAGE)
        self.assert_refused_untouched(self.damaged("it has been truncated)"))


class MixedCopies(DamageTest):
    """SQLite would apply any log to any database."""

    def setUp(self):
        super().setUp()
        self.state = self.state.with_name("st%41te ?#")  # none of this may be read as part of a URI
        self.database, self.log_file = self.state / self.database.name, self.state / self.log_file.name
        self.start_with_jobs(*MESSAGES)
        self.stop()
        self.older = shutil.copytree(self.state, self.folder / "older")
        self.start()
        self.drain()
        self.stop()
        self.start()
        self.post_all(MESSAGES * 2)
        self.daemon.kill()
        self.mixed = f"{self.database} is not the database that isoport.db-wal was written for"

    def test_an_older_folder_that_is_copied_over_that_of_a_crashed_daemon(self):
        shutil.copytree(self.older, self.state, dirs_exist_ok=True)
        self.assert_refused_untouched(self.mixed)
        self.log_file.unlink()
        self.start()
        self.assertEqual(self.drain(), MESSAGES)

    def test_an_older_log_beside_a_newer_database(self):
        log = self.log_file.read_bytes()
        self.start()
        self.enqueue("newer")
        self.stop()
        self.log_file.write_bytes(log)
        self.assert_refused_untouched(self.mixed)

    def test_a_log_that_a_power_cut_brings_back_after_a_stop_is_no_damage(self):
        log = self.log_file.read_bytes()
        self.start()
        self.stop()
        self.log_file.write_bytes(log)
        self.start()
        self.assertEqual(self.drain(), MESSAGES * 2)

    def test_a_checkpoint_that_was_cut_short_is_no_damage(self):
        crashed = self.files()
        self.start()
        self.stop()
        old, new = crashed["isoport.db"], self.database.read_bytes()
        for size in range(PAGE, len(new), 5 * PAGE):
            for name, data in {**crashed, "isoport.db": new[:size] + old[size:]}.items():
                (self.state / name).write_bytes(data)
            self.start()
            self.assertEqual(self.drain(), MESSAGES * 2)
            self.stop()


class WhileRunning(DamageTest):
    def setUp(self):
        super().setUp()
        self.disk = FaultyDisk(self)
        self.start_with_jobs("before")
        self.gone = f"{self.database} was deleted, moved or replaced while the daemon ran; stop the daemon"

    def test_a_deleted_folder(self):
        shutil.rmtree(self.state)
        self.assert_refuses_jobs("failed", self.gone)
        self.stop()
        self.assertFalse(self.state.exists())

    def test_a_folder_that_is_deleted_during_the_sync(self):
        with self.disk.stalled():
            request = self.client.start_request("enqueue", name="work", message="refused")
            self.disk.wait_for_sync()
            shutil.rmtree(self.state)
        with self.refused("failed", self.gone):
            self.client.value(request)

    def test_a_replaced_folder_is_left_alone_and_the_old_one_can_be_put_back(self):
        moved = self.state.rename(self.folder / "moved")
        shutil.copytree(moved, self.state)
        before = self.files()
        self.assert_refuses_jobs("failed", self.gone)
        self.stop()
        self.assertEqual(self.files(), before)
        shutil.rmtree(self.state)
        moved.rename(self.state)
        self.start()
        self.assertEqual(self.drain(), ["before"])

    def test_a_backup_that_is_copied_over_the_database(self):
        self.cli_output("backup", "copy.db")
        shutil.copyfile(self.folder / "copy.db", self.database)
        self.assert_refuses_jobs("failed", self.gone)

    def test_a_deleted_log_is_saved_first(self):
        self.log_file.unlink()
        self.assert_refuses_jobs("failed", f"{self.log_file} was deleted, moved or replaced")
        self.crash_and_start()
        self.assertEqual(self.drain(), ["before"])

    def test_a_deleted_log_is_saved_at_the_stop_too(self):
        self.log_file.unlink()
        self.stop()
        self.start()
        self.assertEqual(self.drain(), ["before"])

    def check_truncation(self, path):
        os.truncate(path, 100)
        before = self.files()
        self.assert_refuses_jobs("failed", self.damaged("it or its log was truncated while the daemon ran)"))
        self.stop()
        self.assertEqual(self.files(), before)

    def test_a_truncated_database(self):
        self.check_truncation(self.database)

    def test_a_truncated_log(self):
        self.check_truncation(self.log_file)
