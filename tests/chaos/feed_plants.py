"""Plants faults in the history of one real feed, to show that feeds.py would have found them there."""

from typing import Iterator, NamedTuple

import feeds
from feeds import Feed
from history import History, Message, Receipt, Record
from plants import Changes

GOT_FIELDS = ("port", "sender", "serial", "missed", "plan", "name", "retained")


class Site(NamedTuple):
    """A name's only retained value at a feed, and the first of two publishes between it and any miss."""

    feed: Feed
    value: Receipt
    first: Receipt
    neighbours: tuple[Receipt, Receipt]  # of one publisher, to two names


def find_sites(history: History) -> Iterator[Site]:
    for feed in feeds.find_feeds(history):
        first_miss = next((receipt.time for receipt in feed.live if receipt.missed), float("inf"))
        neighbours = next(((one, other) for one, other in zip(feed.live, feed.live[1:])
                           if one.message.sender is other.message.sender and one.name != other.name), None)
        if feed.earlier or not neighbours:
            continue
        for name in dict(feeds.values_due(feed)):
            subscription = feed.matching(name)[0]
            values = [receipt for receipt in feed.by_name[name] if receipt.is_retained]
            later = [receipt for receipt in feed.by_name[name] if not receipt.is_retained and
                     receipt.message.sent > subscription.granted and
                     receipt.time < min(first_miss, subscription.leaving)]
            if len(values) == 1 and later and later[0].message.is_accepted and any(
                    each.message.sender is later[0].message.sender or each.message.sent > later[0].time
                    for each in later[1:]):
                yield Site(feed, values[0], later[0], neighbours)


def changed(receipt: Receipt, **fields: object) -> Record:
    values = {**dict(zip(GOT_FIELDS, receipt.record.fields)), **fields}
    return receipt.record._replace(fields=tuple(values.values()))


def replaced(receipt: Receipt, publish: Message) -> Changes:
    return {receipt.record: [changed(receipt, sender=publish.sender.id, serial=publish.serial)]}


def plants(history: History, site: Site) -> Iterator[tuple[str, Changes]]:
    """Each fault, with the kind of breach that the checker must name."""
    feed, value, first, (one, other) = site
    yield "reordering", {one.record: [other.record], other.record: [one.record]}
    yield "duplicate", {first.record: [first.record, first.record]}
    yield "wrong name", {first.record: [changed(first, name="site.other")]}
    yield "unsubscribed", {record: [] for records in history.by_verb.values() for record in records
                           if "subscribe" in record.verb and record.fields[0] == feed.port.id}
    yield "no value", {value.record: []}
    yield "false value", replaced(value, first.message)
    oldest = min(feed.publishes[str(value.message.to)], key=lambda publish: publish.sent)
    yield "stale value", replaced(value, oldest)  # which the conductor replaced before any actor started
    yield "late value", {value.record: [], first.record: [first.record, value.record]}
    yield "repeat", {value.record: [value.record, changed(value, retained=0)]}
    yield "gap", {first.record: []}
    absent = sum(publish not in feed.seen and publish.sent <= first.time
                 for publishes in feed.publishes.values() for publish in publishes)
    yield "false miss", {first.record: [changed(first, missed=absent + 1)]}


def records_about(feed: Feed, history: History, records: list[Record]) -> list[Record]:
    """Leaves out the posts, the calls and the other feeds, which would only slow the checker down."""
    def is_relevant(record: Record) -> bool:
        if record.verb in ("accepted", "refused"):
            return history.messages[record.actor, record.fields[0]].is_publish
        if record.verb == "got" or (record.verb == "open" and record.fields[1] == "feed"):
            return bool(record.fields[0] == feed.port.id)
        return record.verb not in ("post", "call", "ended", "bounced", "released", "dead", "dead_value")

    return list(filter(is_relevant, records))


def undetected(records: list[Record]) -> list[str]:
    """The kinds of the planted faults that the checker overlooks in a history that it passes."""
    def is_found(kind: str, changes: Changes) -> bool:
        planted = History([new for old in relevant for new in changes.get(old, [old])])
        return any(breach.kind == kind for breach in feeds.check(planted))

    history = History(records)
    site = next(find_sites(history))
    relevant = records_about(site.feed, history, records)
    return [kind for kind, changes in plants(history, site) if not is_found(kind, changes)]
