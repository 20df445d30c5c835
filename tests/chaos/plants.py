"""Plants faults in a real history, to show that the checker would have found them in that very round."""

from typing import Iterator

import checker
from history import History, Receipt, Record
from ledger import Ledger

Changes = dict[Record, list[Record]]  # what replaces each of these records


def neighbours(history: History) -> Iterator[tuple[Record, Record]]:
    """The receipts of two messages that came in a row, from one sender to a plain name or an id."""
    for port in history.ports.values():
        for first, second in zip(port.receipts, port.receipts[1:]):
            one, other = first.message, second.message
            if (one.sender, one.to) == (other.sender, other.to) and one.to not in checker.QUEUED_NAMES and (
                    not one.is_publish):
                yield first.record, second.record


def best_hidden(ledger: Ledger) -> list[Receipt]:
    """Finished posts. Those come first whose loss no bounce could show and a closed port could explain."""
    def rank(receipt: Receipt) -> tuple[bool, bool, bool, int]:
        port = receipt.port
        return not port.owner.is_client, port.survives, receipt.message.sender.is_done, receipt.time

    return sorted((receipt for receipt in ledger.finished
                   if receipt.port.owner.runtime != "lua" and not receipt.message.is_copied), key=rank)


def plants(history: History) -> Iterator[tuple[str, Changes]]:
    """Each fault, with the kind of breach that the checker must name."""
    first, second = next(neighbours(history))
    yield "duplicate", {first: [first, first]}
    yield "reordering", {first: [second], second: [first]}
    end = history.by_verb["ended"][0]
    yield "ended twice", {end: [end, end]}

    ledger, counts = Ledger(history), history.by_verb["counts"][0]
    accepted, finished, dead = counts.fields
    victims = best_hidden(ledger)
    # A post vanishes, and the daemon counts nothing.
    one_short = counts._replace(fields=(accepted, finished - 1, dead))
    yield "unbalanced", {victims[0].record: [], counts: [one_short]}
    # A post vanishes, and the daemon counts it as finished. An abrupt end can leave a few posts in doubt,
    # and then that many more must vanish.
    in_doubt = ledger.finished_range()[1] - finished
    yield "unseen", {victim.record: [] for victim in victims[:in_doubt + 1]}


def undetected(records: list[Record]) -> list[str]:
    """The kinds of the planted faults that the checker overlooks in a history that it passes."""
    def is_found(kind: str, changes: Changes) -> bool:
        planted = [new for old in records for new in changes.get(old, [old])]
        return any(breach.kind == kind for breach in checker.breaches(planted))

    return [kind for kind, changes in plants(History(records)) if not is_found(kind, changes)]
