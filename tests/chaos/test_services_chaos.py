"""A few seconds of chaos for methods, streams, cancellation and descriptors, with a new seed each time."""

import pytest

from services.case import ServicesTest, describe

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


class ServicesChaos(ServicesTest):
    def test_the_rules_hold_under_random_harm_and_a_planted_fault_would_show(self) -> None:
        print(f"CHAOS_SEED={self.seed}", flush=True)
        records = self.play(steps=60)
        print(describe(records))
        runs = [record for record in records if record["verb"] == "ran"]
        self.assertEqual({run["runtime"] for run in runs}, {"raw", "python", "lua"})
        self.assertTrue(any(any(run["files"]) for run in runs))
        self.assertTrue(any(record["verb"] == "cancelled" for record in records))
