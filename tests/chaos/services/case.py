"""What the chaos test for services and the soak share. $CHAOS_SEED gives the seed."""

import collections
import contextlib
import os
import random
import shutil
import tempfile
from pathlib import Path

import harness
from durable.journal import Journal, Record, read_records
from services import checker, plants
from services.conductor import Conductor


class ServicesTest(harness.SystemTest):
    def setUp(self) -> None:
        super().setUp()
        self.seed = int(os.environ.get("CHAOS_SEED") or random.randrange(10 ** 9))
        self.journal_path = self.folder / "journal"

    def checked_records(self) -> list[Record]:
        records = read_records(self.journal_path)
        if breaches := list(checker.breaches(records)):
            self.fail(checker.summary(breaches))
        return records

    def conduct(self, conductor: Conductor, steps: int) -> list[Record]:
        conductor.begin()
        conductor.rage(steps)
        conductor.come_to_rest()
        self.checked_records()
        conductor.count_descriptors()
        conductor.begin()
        conductor.rage(10)
        conductor.stop_daemon()
        records = self.checked_records()
        self.assertEqual(plants.undetected(records), [], "the checker overlooked these planted faults")
        return records

    def play(self, steps: int) -> list[Record]:
        """After a failure, the journal and the daemon's log are kept."""
        self.journal_path.unlink(missing_ok=True)
        try:
            with contextlib.closing(Journal(self.journal_path)) as journal:
                with contextlib.closing(Conductor(self, journal, self.seed)) as conductor:
                    return self.conduct(conductor, steps)
        except Exception as error:
            kept = Path(tempfile.mkdtemp(prefix=f"isoport-services-{self.seed}-"))
            shutil.copy(self.journal_path, kept)
            (kept / "daemon.log").write_text(self.daemon.log)
            raise AssertionError(f"the round with CHAOS_SEED={self.seed} failed; see {kept}") from error


def describe(records: list[Record]) -> str:
    verbs = collections.Counter(record["verb"] for record in records)
    codes = collections.Counter(record["code"] for record in records if record["verb"] == "end")
    files = sum(bool(file) for record in records if record["verb"] != "send"
                for file in record.get("files", ()))
    return (f"{verbs['send']} posts and calls, {verbs['part']} parts, {files} descriptors received, "
            f"{verbs['cancelled']} cancelled handlers, and the ends {dict(codes)}")
