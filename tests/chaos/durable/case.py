"""What the chaos test, the soak and the power cuts share. $CHAOS_SEED gives the seed."""

import contextlib
import functools
import os
import random
import shutil
import tempfile
import time
from pathlib import Path
from typing import Iterator

import harness
from durable import checker, plants
from durable.conductor import Conductor, Machine
from durable.history import History
from durable.journal import Journal, Record, read_records
from durable.queues import CONFIGURATION
from faulty_disk import FaultyDisk


class LocalMachine:
    """A daemon on this machine. The ways to end it take turns."""

    transports = ("socket", "shm")
    clock_error = 0.0

    def __init__(self, test: harness.SystemTest, disk: FaultyDisk) -> None:
        self.test, self.disk, self.state = test, disk, test.folder / "state"
        shutil.rmtree(self.state, ignore_errors=True)
        self.daemons: list[harness.Daemon] = []

    def boot(self, choices: random.Random) -> None:
        self.daemons.append(self.test.launch_daemon(harness.ISOPORTD, "--config", CONFIGURATION, "--state",
                                                    self.state, "--workers", choices.choice((1, 2, 4))))

    def end(self, choices: random.Random) -> None:
        daemon, turn = self.daemons[-1], len(self.daemons) % 4
        self.test.assertIsNone(daemon.returncode, daemon)
        if turn in (1, 3):
            # While writes stall, whatever the daemon confirms too early is only in its memory. While syncs
            # stall, a commit is written that the daemon never learns of.
            with self.disk.stalled_writes() if turn == 1 else self.disk.stalled():
                time.sleep(choices.uniform(0.02, 0.08))
                daemon.kill()
        elif turn == 2:
            self.test.assertEqual(daemon.stop(), 0, daemon)
        else:
            daemon.kill()

    def log(self) -> str:
        return "".join(f"== life {life}\n{daemon.log}" for life, daemon in enumerate(self.daemons, 1))


class DurableTest(harness.SystemTest):
    def setUp(self) -> None:
        super().setUp()
        self.seed = int(os.environ.get("CHAOS_SEED") or random.randrange(10 ** 9))
        self.journal_path = self.folder / "journal"

    @contextlib.contextmanager
    def round(self, machine: Machine) -> Iterator[Conductor]:
        """After a failure, the journal and the daemon's log are kept."""
        self.journal_path.unlink(missing_ok=True)
        try:
            with contextlib.closing(Journal(self.journal_path)) as journal:
                with contextlib.closing(Conductor(self, machine, journal, self.seed)) as conductor:
                    yield conductor
        except Exception as error:
            kept = Path(tempfile.mkdtemp(prefix=f"isoport-durable-{self.seed}-"))
            shutil.copy(self.journal_path, kept)
            (kept / "daemon.log").write_text(machine.log())
            raise AssertionError(f"the round with CHAOS_SEED={self.seed} failed; see {kept}") from error

    def checked_records(self) -> list[Record]:
        records = read_records(self.journal_path)
        if breaches := list(checker.breaches(records)):
            self.fail(checker.summary(breaches))
        return records

    def finish(self, conductor: Conductor) -> History:
        """Lets the queues drain, and checks the whole round."""
        conductor.live_at_rest()
        records = self.checked_records()
        self.assertEqual(plants.undetected(records), [], "the checker overlooked these planted faults")
        return History(records)

    @functools.cached_property
    def faulty_disk(self) -> FaultyDisk:
        return FaultyDisk(self)

    def play(self, lives: int, steps: int) -> History:
        with self.round(LocalMachine(self, self.faulty_disk)) as conductor:
            for _ in range(lives):
                conductor.live_under_load(steps)
            return self.finish(conductor)


def describe(history: History) -> str:
    confirmed = sum(bool(job.confirmations) for job in history.jobs.values())
    return (f"{len(history.by_verb['boot'])} lives, {len(history.by_verb['harm'])} harms, "
            f"{confirmed} confirmed jobs, {len(history.by_verb['ledger'][-1].paid)} payments")
