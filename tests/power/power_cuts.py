"""usage: power_cuts.py FOLDER LIVES [UNITTEST-OPTION...]
Plays the chaos run's round for queues and stores on a guest, with a power cut at the end of each life.
scripts/power-test builds the guest in FOLDER."""

import sys
import unittest
from pathlib import Path

from durable import checker
from durable.case import DurableTest, describe
from durable.journal import read_records
from guest import Guest

STEPS = 60


class PowerCuts(DurableTest):
    guest_folder = Path()
    lives = 0

    def setUp(self) -> None:
        super().setUp()
        self.guest = Guest(self, self.guest_folder)
        print(f"CHAOS_SEED={self.seed}", flush=True)

    def test_what_is_confirmed_survives(self) -> None:
        with self.round(self.guest) as conductor:
            for life in range(1, self.lives + 1):
                conductor.live_under_load(STEPS)
                confirmations = sum(record["verb"] == "confirmed" for record in self.checked_records())
                print(f"life {life}: {confirmations} confirmations so far", flush=True)
            history = self.finish(conductor)
        print(f"{describe(history)}; {len(self.guest.runs)} power cuts lost {self.guest.disk.lost_blocks} "
              "blocks from the disk's cache, and nothing that was confirmed", flush=True)

    def test_without_syncs_the_checker_finds_a_loss(self) -> None:
        """The first life has its syncs, so that there is a sound database to lose jobs from."""
        with self.round(self.guest) as conductor:
            conductor.live_under_load(STEPS)
            self.guest.has_syncs = False
            conductor.live_under_load(STEPS)
            self.checked_records()
            self.guest.has_syncs = True
            conductor.begin_life()
            conductor.end_life()
            breaches = list(checker.breaches(read_records(self.journal_path)))
            self.assertIn("lost", {breach.kind for breach in breaches})
        print("Without syncs, as it should be:", checker.summary(breaches).partition("\n")[0], flush=True)


if __name__ == "__main__":
    PowerCuts.guest_folder, PowerCuts.lives = Path(sys.argv[1]), int(sys.argv[2])
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
