"""A few seconds of chaos, with a new seed each time."""

import pytest

from chaos_case import ChaosTest
from history import History

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


class Chaos(ChaosTest):
    def test_the_promises_hold_under_random_harm_and_a_planted_fault_would_show(self) -> None:
        print(f"CHAOS_SEED={self.seed}", flush=True)
        history = History(self.play(self.seed, steps=100))
        receipts = [receipt for port in history.ports.values() for receipt in port.receipts]
        runtimes = {"socket", "shm", "lua", "native"}
        self.assertEqual({receipt.port.owner.runtime for receipt in receipts}, runtimes)
        self.assertEqual({receipt.message.sender.runtime for receipt in receipts}, runtimes | {"wire"})
        values = [receipt for receipt in receipts if receipt.is_retained]
        self.assertEqual({receipt.port.owner.runtime for receipt in values}, runtimes)
        self.assertEqual({receipt.message.sender.runtime for receipt in values}, runtimes | {"wire"})

    def test_the_promises_hold_through_a_sigterm_under_load(self) -> None:
        print(f"CHAOS_SEED={self.seed}", flush=True)
        self.play(self.seed, steps=30, ends_in_sigterm=True)

    def test_every_client_is_told_when_the_daemon_is_killed(self) -> None:
        with self.round(self.seed) as conductor:
            conductor.kill_daemon()
            self.assertEqual(len(History(self.checked_records()).by_verb["disconnected"]), 8)
