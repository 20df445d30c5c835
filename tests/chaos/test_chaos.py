"""A few seconds of chaos, with a new seed each time."""

from typing import Iterator

import pytest

import checker
from chaos_case import ChaosTest
from history import History, Receipt, Record

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


def neighbours(history: History) -> Iterator[tuple[Receipt, Receipt]]:
    """Accepted posts that came one after the other, from one sender to a name with one holder or to an id."""
    for port in history.ports.values():
        for first, second in zip(port.receipts, port.receipts[1:]):
            one, other = first.message, second.message
            if (one.is_accepted and (one.sender, one.to) == (other.sender, other.to) and
                    one.to not in checker.QUEUED_NAMES and
                    (one.to == port.id or is_only_holder(history, first))):
                yield first, second


def is_only_holder(history: History, receipt: Receipt) -> bool:
    return receipt.port.survives and all(port is receipt.port or port.gone_by < receipt.message.sent
                                         for port in history.ports.values() if port.name == receipt.port.name)


def place_of(receipt: Receipt, records: list[Record]) -> int:
    fields = receipt.port.id, receipt.message.sender.id, receipt.message.serial, receipt.missed
    return records.index(Record(receipt.time, receipt.port.owner.id, "got", fields))


class Chaos(ChaosTest):
    def assert_planted_faults_are_found(self, records: list[Record], history: History) -> None:
        first, second = (place_of(receipt, records) for receipt in next(neighbours(history)))
        end = records.index(history.by_verb["ended"][0])
        plants = {"loss": {first: []},
                  "duplicate": {first: [records[first]] * 2},
                  "reordering": {first: [records[second]], second: [records[first]]},
                  "ended twice": {end: [records[end]] * 2}}
        for kind, changes in plants.items():
            planted = [new for place, old in enumerate(records) for new in changes.get(place, [old])]
            self.assertEqual([breach.kind for breach in checker.check(planted)], [kind])

    def test_the_promises_hold_under_random_harm_and_a_planted_fault_would_show(self) -> None:
        print(f"CHAOS_SEED={self.seed}", flush=True)
        records = self.play(self.seed, steps=100)
        history = History(records)
        receipts = [receipt for port in history.ports.values() for receipt in port.receipts]
        runtimes = {"socket", "shm", "lua", "native"}
        self.assertEqual({receipt.port.owner.runtime for receipt in receipts}, runtimes)
        self.assertEqual({receipt.message.sender.runtime for receipt in receipts}, runtimes | {"wire"})
        self.assert_planted_faults_are_found(records, history)

    def test_every_client_is_told_when_the_daemon_is_killed(self) -> None:
        with self.round(self.seed) as conductor:
            conductor.kill_daemon()
            self.assertEqual(len(History(self.checked_records()).by_verb["disconnected"]), 8)
