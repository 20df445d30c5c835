"""What the chaos test and the soak share. $CHAOS_SEED gives the seed."""

import contextlib
import os
import random
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

import checker
import feed_plants
import harness
import plants
from conductor import Conductor, write_configuration
from history import Record, read_records


class ChaosTest(harness.SystemTest):
    def setUp(self) -> None:
        super().setUp()
        self.seed = int(os.environ.get("CHAOS_SEED") or random.randrange(10 ** 9))
        self.journals = self.folder / "journals"
        self.launch_empty_daemon()

    def launch_empty_daemon(self) -> None:
        self.configuration = write_configuration(self.folder / "isoport.json", {})
        self.launch_daemon(harness.ISOPORTD, "--config", self.configuration, env={"ISOPORT_LOG_TOTALS": 1})

    @contextlib.contextmanager
    def round(self, seed: int) -> Iterator[Conductor]:
        """After a failure, the journals and the daemon's log are kept."""
        shutil.rmtree(self.journals, ignore_errors=True)
        self.journals.mkdir()
        try:
            with contextlib.closing(Conductor(self, self.configuration, self.journals, seed)) as conductor:
                conductor.begin()
                yield conductor
        except Exception as error:
            kept = Path(tempfile.mkdtemp(prefix=f"isoport-chaos-{seed}-"))
            shutil.copytree(self.journals, kept / "journals")
            (kept / "daemon.log").write_text(self.daemon.log)
            raise AssertionError(f"the round with CHAOS_SEED={seed} failed; see {kept}") from error

    def checked_records(self) -> list[Record]:
        records = read_records(self.journals)
        if breaches := list(checker.breaches(records)):
            self.fail("\n".join([f"{len(breaches)} breaches:", *map(str, breaches[:20])]))
        return records

    def play(self, seed: int, steps: int, ends_in_sigterm: bool = False) -> list[Record]:
        with self.round(seed) as conductor:
            conductor.rage(steps)
            if ends_in_sigterm:
                conductor.stop_daemon()
            else:
                conductor.finish()
            records = self.checked_records()
            self.assertEqual(plants.undetected(records) + feed_plants.undetected(records), [],
                             "the checker overlooked these planted faults")
            if not ends_in_sigterm:
                conductor.clear()
        return records
