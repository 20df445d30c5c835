"""The rules for patterns and retained values. A *feed* is a port with all its subscriptions.

The journals do not give the order in which the daemon took the publishes and the subscriptions. They give a
time before each and a time after it. So every rule is strict where those times settle the order, and accepts
either order where they overlap."""

import bisect
import dataclasses
import math
from collections import Counter, defaultdict
from typing import Iterator, NamedTuple, Optional

from history import Breach, History, Message, Port, Receipt, Subscription


class Span(NamedTuple):
    """A time in which a feed certainly had a subscription for a name, though not always the same one."""

    start: float
    end: float


class Feed:
    def __init__(self, port: Port, publishes: dict[str, list[Message]],
                 predecessor: Optional["Feed"]) -> None:
        self.port, self.publishes = port, publishes
        self.own = port.subscriptions
        # A reload hands over the subscriptions, with the posts that wait and the counts of misses.
        self.earlier: list[Subscription] = []
        self.earlier_receipts: list[Receipt] = []
        if predecessor and port.receipts:
            handed_over = port.receipts[0].time
            self.own = [dataclasses.replace(each, granted=max(each.granted, handed_over))
                        if each.is_inherited else each for each in self.own]
            self.earlier = [dataclasses.replace(each, left=min(each.left, handed_over))
                            for each in predecessor.earlier + predecessor.own]
            self.earlier_receipts = predecessor.earlier_receipts + predecessor.live
        self.live = [receipt for receipt in port.receipts if not receipt.is_retained]
        self.seen = {receipt.message for receipt in self.earlier_receipts + self.live}
        self._matching: dict[str, list[Subscription]] = {}
        self.by_name: dict[str, list[Receipt]] = defaultdict(list)
        for receipt in port.receipts:
            self.by_name[str(receipt.message.to)].append(receipt)

    def __str__(self) -> str:
        return f"port {self.port.id} of {self.port.owner.id} ({self.port.owner.runtime})"

    def matching(self, name: str) -> list[Subscription]:
        if name not in self._matching:
            self._matching[name] = [each for each in self.earlier + self.own if each.matches(name)]
        return self._matching[name]

    def own_matching(self, name: str) -> list[Subscription]:
        return [each for each in self.matching(name) if each in self.own]

    def may_get(self, publish: Message) -> bool:
        return any(each.asked <= publish.settled and publish.sent <= each.left
                   for each in self.matching(str(publish.to)))

    def spans(self, name: str) -> list[Span]:
        spans: list[Span] = []
        for each in self.own_matching(name):
            if spans and spans[-1].start <= each.granted < spans[-1].end:
                spans[-1] = Span(spans[-1].start, max(spans[-1].end, each.leaving))
            elif each.granted < each.leaving:
                spans.append(Span(each.granted, each.leaving))
        return spans


def names_match(feed: Feed) -> Iterator[Breach]:
    for receipt in feed.port.receipts:
        if receipt.name != receipt.message.to:
            yield Breach(1, "wrong name", f"{receipt.message} came to {feed} as {receipt.name}")
        elif not receipt.is_retained and not feed.may_get(receipt.message):
            yield Breach(1, "unsubscribed", f"{receipt.message} came to {feed}, where no pattern matched it")


def in_order_across_names(feed: Feed) -> Iterator[Breach]:
    latest = {receipt.message.sender: receipt.message for receipt in feed.earlier_receipts}
    for receipt in feed.live:
        publish, before = receipt.message, latest.get(receipt.message.sender)
        if before is publish:
            yield Breach(1, "duplicate", f"{publish} came to {feed} twice")
        elif before and publish.precedes(before):
            yield Breach(1, "reordering", f"{publish} came to {feed} after {before}")
        else:
            latest[publish.sender] = publish


def objection(feed: Feed, value: Receipt, subscription: Subscription) -> Optional[tuple[str, str]]:
    """Why the value cannot belong to this subscription's snapshot, as a kind of breach and a clause."""
    publish, name = value.message, str(value.message.to)
    if not publish.retains or publish.refusal:
        return "false value", "was never retained"
    if publish.sent > subscription.granted:
        return "false value", "was published after the subscription began"
    for other in feed.publishes.get(name, ()):
        is_earlier_value = other.retains and other.is_accepted and other.settled < subscription.asked
        if is_earlier_value and publish.precedes(other):
            return "stale value", f"had been replaced by {other}"
    receipts = feed.by_name[name]
    for before in receipts[:receipts.index(value)]:
        if not before.is_retained and before.message.sent > subscription.granted:
            return "late value", f"came after {before.message}"
    if any(older.granted < subscription.asked and older.leaving > value.time
           for older in feed.own_matching(name)):
        return "repeat", "an older subscription had covered"
    return None


def values_were_current(feed: Feed) -> Iterator[Breach]:
    """Each retained value must belong to a subscription of its own, and snapshots come in their order."""
    for name, receipts in feed.by_name.items():
        unused = feed.own_matching(name)
        for value in (receipt for receipt in receipts if receipt.is_retained):
            begun = [each for each in unused if each.asked <= value.time]
            objections = [objection(feed, value, each) for each in begun]
            if None in objections:
                unused = unused[objections.index(None) + 1:]
                continue
            current = [found for each, found in zip(begun, objections) if each.leaving > value.time]
            unasked = "repeat", "no new subscription asked for"
            kind, clause = next(filter(None, current + objections), unasked)
            yield Breach(1, kind, f"{feed} got {value.message} as a retained value, which {clause}")


def nothing_repeats_a_value(feed: Feed) -> Iterator[Breach]:
    for receipts in feed.by_name.values():
        value: Optional[Message] = None
        for receipt in receipts:
            if receipt.is_retained:
                value = receipt.message
            elif value and (receipt.message is value or receipt.message.precedes(value)):
                yield Breach(1, "repeat", f"{receipt.message} came to {feed} after the value {value}")


def has_had_snapshot(feed: Feed, subscription: Subscription) -> bool:
    """A snapshot is cut short only by the end of its subscription."""
    if feed.port.survives and subscription.granted < subscription.leaving == math.inf:
        return True
    return any(receipt.message.sent > subscription.granted and receipt.time < subscription.leaving and
               subscription.matches(str(receipt.message.to)) for receipt in feed.live)


def values_due(feed: Feed) -> Iterator[tuple[str, int]]:
    """Each name whose retained value the feed must have got, with a time before that."""
    complete = [each for each in feed.own if has_had_snapshot(feed, each)]
    for name, publishes in feed.publishes.items():
        retained_by = min((each.settled for each in publishes if each.retains and each.is_accepted),
                          default=math.inf)
        since, until = 0, -math.inf  # of a run of subscriptions that may overlap, and so share one value
        for each in feed.own_matching(name):
            since, until = since if each.asked <= until else each.asked, max(until, each.left)
            if each in complete and retained_by < since:
                yield name, since


def snapshots_are_whole(feed: Feed) -> Iterator[Breach]:
    for name, since in set(values_due(feed)):
        if not any(receipt.is_retained and receipt.time >= since for receipt in feed.by_name.get(name, ())):
            yield Breach(2, "no value", f"{feed} subscribed to {name} at {since}, and got no retained value")


def certain_misses(feed: Feed, name: str) -> Iterator[tuple[Message, Optional[Receipt]]]:
    """Each publish that the feed has missed, with the first receipt of the name that must follow it. That
    is None for the end of the round."""
    receipts = feed.by_name.get(name, [])
    value = next((receipt.message for receipt in receipts if receipt.is_retained), None)
    absent = [each for each in feed.publishes[name]
              if each not in feed.seen and (each.is_accepted or each.receipts)]
    spans = sorted(feed.spans(name), reverse=True, key=lambda span: span.end)
    for publish in absent:
        for span in spans:  # They can overlap, and the publish is missed only once.
            # What replaced the first snapshot's value came after the subscription, whatever the times say.
            follows_value = not feed.earlier and span.start == feed.matching(name)[0].granted
            if publish.sent > span.end or not (publish.sent > span.start or (
                    follows_value and value and publish.retains and value.precedes(publish))):
                continue
            after = next((receipt for receipt in receipts if not receipt.is_retained and
                          publish.precedes(receipt.message) and receipt.message.settled < span.end), None)
            if after or (feed.port.survives and span.end == math.inf):
                yield publish, after
                break


def misses_are_told(feed: Feed) -> Iterator[Breach]:
    """The counts so far must cover every gap in a name by its next message, and be no more than what is
    absent. The two bounds differ only by what the times leave in doubt."""
    due = Counter(after for name in feed.publishes for _, after in certain_misses(feed, name))
    absent = sorted(publish.sent for name, publishes in feed.publishes.items() if feed.matching(name)
                    for publish in publishes
                    if publish not in feed.seen and not publish.refusal and feed.may_get(publish))
    told = least = 0
    for receipt in feed.port.receipts:
        told, least = told + receipt.missed, least + due[receipt]
        if told < least:
            yield Breach(2, "gap", f"{feed} had missed {least} by {receipt.message}, and was told of {told}")
            return
        if receipt.missed and told > (most := bisect.bisect_right(absent, receipt.message.settled)):
            yield Breach(2, "false miss", f"{feed} had missed at most {most} by {receipt.message}, and was "
                                          f"told of {told}")
            return
    if told < least + due[None]:
        yield Breach(2, "gap", f"{feed} missed {least + due[None]} in all, and was told of {told}")


def find_feeds(history: History) -> list[Feed]:
    publishes: dict[str, list[Message]] = defaultdict(list)
    for message in history.messages.values():
        if message.is_publish:
            publishes[str(message.to)].append(message)
    feeds: list[Feed] = []
    latest: dict[int, Feed] = {}  # by actor
    for port in sorted((port for port in history.ports.values() if port.name == "feed"),
                       key=lambda port: port.opened):
        inherits = any(each.is_inherited for each in port.subscriptions)
        feeds.append(Feed(port, publishes, latest.get(port.owner.predecessor) if inherits else None))
        latest[port.owner.id] = feeds[-1]
    return feeds


def check(history: History) -> Iterator[Breach]:
    rules = (names_match, in_order_across_names, values_were_current, nothing_repeats_a_value,
             snapshots_are_whole, misses_are_told)
    return (breach for feed in find_feeds(history) for rule in rules for breach in rule(feed))
