"""A few seconds of chaos for queues and stores, with a new seed each time."""

import pytest

from durable.case import DurableTest, describe

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


class DurableChaos(DurableTest):
    def test_what_is_confirmed_survives_random_harm_and_a_planted_fault_would_show(self) -> None:
        print(f"CHAOS_SEED={self.seed}", flush=True)
        history = self.play(lives=4, steps=25)
        print(describe(history))
        self.assertEqual({start.by for start in history.by_verb["start"]}, {"process", "lua"})
        self.assertTrue(history.by_verb["ledger"][-1].paid)
