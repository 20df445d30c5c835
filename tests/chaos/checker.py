"""usage: checker.py FOLDER
Holds the history in a folder of journals against the seven promises of docs/model.md."""

import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import Hashable, Iterable, Iterator, NamedTuple

from history import Actor, Address, History, Message, Port, Receipt, Record, read_records

PROVIDED_SINGLES = ("provided.0", "provided.1")
PROVIDED_POOLS = ("provided.2", "provided.3")
PROVIDED = PROVIDED_SINGLES + PROVIDED_POOLS
QUEUED_NAMES = (*PROVIDED, "pool", "topic")  # order holds within each, not between it and other addresses


class Breach(NamedTuple):
    promise: int
    kind: str
    detail: str

    def __str__(self) -> str:
        return f"promise {self.promise}, {self.kind}: {self.detail}"


def at_most_once(history: History) -> Iterator[Breach]:
    for record in history.strays:
        yield Breach(1, "invented", str(record))
    for message in history.messages.values():
        ports = [receipt.port for receipt in message.receipts]
        if len(ports) > len(set(ports)) or (message.to != "topic" and len(ports) + message.bounces > 1):
            yield Breach(1, "duplicate", f"{message} came {len(ports)} times, {message.bounces} times back")
        if any(message.to not in (port.id, port.name) for port in ports):
            yield Breach(1, "misdelivered", f"{message} came to {[port.id for port in ports]}")


def overtaken(receipts: Iterable[Receipt]) -> Iterator[tuple[Receipt, Receipt]]:
    """Each receipt that came after a later message of its stream, with that one's."""
    latest: dict[tuple[Actor, Address], Receipt] = {}
    for receipt in receipts:
        message = receipt.message
        stream = message.sender, message.to if message.to in QUEUED_NAMES else ""
        if stream in latest and latest[stream].message.serial > message.serial:
            yield receipt, latest[stream]
        else:
            latest[stream] = receipt


def in_order(history: History) -> Iterator[Breach]:
    def may_have_come_back(late: Receipt) -> bool:
        """From another instance that ended, and so behind what this one had been given meanwhile."""
        return late.message.to in PROVIDED_POOLS and any(
            port.name == late.message.to and port is not late.port and not port.survives and
            port.opened <= late.time and port.gone_by >= late.message.sent for port in history.ports.values())

    # A provided name is one receiver, whoever holds it.
    receivers = [actor.receipts for actor in history.actors.values()] + [
        sorted((receipt for port in history.ports.values() if port.name == name for receipt in port.receipts),
               key=lambda receipt: receipt.time) for name in PROVIDED_SINGLES]
    for receipts in receivers:
        for late, early in overtaken(receipts):
            if not may_have_come_back(late):
                yield Breach(1, "reordering", f"{late.message} came to {late.port.owner.id} "
                                              f"after {early.message} came to {early.port.owner.id}")


class Losses:
    """Finds what can have become of each accepted post that neither arrived nor bounced."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.holders: dict[Address, list[Port]] = defaultdict(list)
        self.streams: dict[tuple[Actor, Address], list[Receipt]] = defaultdict(list)
        self.spent: dict[Hashable, Message] = {}
        self.excuses: dict[Message, list[Hashable]] = {}
        for port in history.ports.values():
            self.holders[port.id].append(port)
            self.holders[port.name].append(port)
            for receipt in port.receipts:
                self.streams[receipt.message.sender, receipt.message.to].append(receipt)

    def closed_on(self, post: Message) -> list[Port]:
        """The ports that it may have been waiting for when they closed."""
        later = [receipt for receipt in self.streams[post.sender, post.to]
                 if receipt.message.serial > post.serial]
        passed = set() if post.to in PROVIDED_POOLS else {receipt.port for receipt in later}
        routed_by = min((receipt.time for receipt in later), default=math.inf)
        return [port for port in self.holders[post.to]
                if not port.survives and port not in passed and port.gone_by >= post.sent and
                (port.opened <= routed_by or port.owner.predecessor or post.to in PROVIDED)]

    def spend_excuse(self, post: Message, tried: set[Hashable]) -> bool:
        """An excuse serves one post, so this may move earlier posts to others of theirs."""
        for excuse in self.excuses[post]:
            if excuse not in tried:
                tried.add(excuse)
                if excuse not in self.spent or self.spend_excuse(self.spent[excuse], tried):
                    self.spent[excuse] = post
                    return True
        return False

    def is_explained(self, post: Message) -> bool:
        ports = self.closed_on(post)
        if not ports and post.to not in PROVIDED:  # whose own queue is emptied when the isolate has failed
            return False
        # It may have been written to the client's transport, or its bounce may have found nobody.
        if any(port.owner.is_client for port in ports) or not post.sender.is_done:
            return True
        self.excuses[post] = [(post.sender, index) for index in range(post.sender.empty_bounces)]
        self.excuses[post] += [port.owner for port in ports if port.owner.was_killed]
        return self.spend_excuse(post, set())


def no_silent_loss(history: History) -> Iterator[Breach]:
    losses = Losses(history)
    for post in history.messages.values():
        has_arrived = post.receipts or post.bounces
        if post.refusal and has_arrived:
            yield Breach(2, "false refusal", f"{post} was refused with {post.refusal}, and arrived")
        if post.is_accepted and not has_arrived and post.to != "topic" and not losses.is_explained(post):
            yield Breach(2, "loss", f"{post} was accepted, and neither arrived nor bounced")
        port = history.ports.get(post.to) if isinstance(post.to, int) else None
        codes = [post.refusal, *(end.code for end in post.ends)]
        if port and port.survives and (post.bounces or "closed" in codes):
            yield Breach(2, "false closing", f"{post} found its port closed, which never was")
    bounces = len(history.by_verb["bounced"])
    for record in history.by_verb["dead_letters"]:
        if record.fields[0] < bounces:
            yield Breach(2, "uncounted", f"{bounces} posts bounced, and {record.fields[0]} were counted")


def topics_tell_what_was_missed(history: History) -> Iterator[Breach]:
    posts = [post for post in history.messages.values() if post.to == "topic" and post.is_accepted]
    for port in history.ports.values():
        if port.name != "topic":
            continue
        got = {receipt.message for receipt in port.receipts}
        last = {receipt.message.sender: receipt.message.serial for receipt in port.receipts}
        # After a reload, a name is the new isolate's only some time after it has asked.
        since = port.named if not port.owner.predecessor else next((r.time for r in port.receipts), math.inf)
        absent = [post for post in posts if post.sent > since and post not in got and
                  (port.survives or post.serial < last.get(post.sender, 0))]
        told = sum(receipt.missed for receipt in port.receipts)
        if len(absent) > told:
            yield Breach(2, "loss", f"port {port.id} of {port.owner.id} was told of {told} missed posts, "
                                    f"and lacks {len(absent)}, such as {absent[-1]}")


def calls_end_once(history: History) -> Iterator[Breach]:
    for call in history.messages.values():
        if len(call.ends) > 1:
            yield Breach(3, "ended twice", f"{call}: {call.ends}")
        if call.is_call and not call.ends and call.sender.is_done:
            yield Breach(3, "never ended", str(call))
        for end in call.ends:
            is_refused_by_callee = call.serial % 8 == 0
            if end.code == "reply":
                is_true = bool(call.receipts) and not is_refused_by_callee
                is_true &= end.echo == (call.sender.id, call.serial)
            elif end.code == "failed":
                is_true = is_refused_by_callee if call.receipts else call.to in PROVIDED
            elif end.code == "timeout":
                is_true = call.timeout_ms != -1 and end.time - call.sent >= call.timeout_ms * 1000 - 1
            else:
                is_true = end.code in ("closed", "full") or (end.code == "not_found" and not call.receipts)
            if not is_true or (call.receipts and not end.delivered):
                yield Breach(3, "false end", f"{call}, which came {len(call.receipts)} times: {end}")


def queues_are_bounded(history: History) -> Iterator[Breach]:
    for record in history.by_verb["queue"]:
        id, size, limit = record.fields
        if size > limit:
            yield Breach(4, "unbounded", f"{id} had {size} bytes queued")


def names_go_first(history: History) -> Iterator[Breach]:
    for _, watcher, _, (id, holder) in history.by_verb["notice"]:
        if holder == id:
            yield Breach(5, "stale name", f"{watcher} was told that {id} closed, and then found it by name")
    for actor in history.actors.values():
        for id in actor.watches | actor.notices:
            is_open = id in history.ports and history.ports[id].survives
            due = 0 if is_open else actor.watches[id]
            if actor.notices[id] > due or (actor.is_done and actor.notices[id] < due):
                yield Breach(5, "notices", f"{actor.id} got {actor.notices[id]} about {id}, not {due}")
    ids = [record.fields[0] for record in history.by_verb["open"] if record.fields[0]]
    if len(set(ids)) < len(ids) or any(id >= 1 << 53 for id in ids):
        yield Breach(5, "port ids", "one was given twice, or is out of range")


def nobody_starves(history: History) -> Iterator[Breach]:
    for record in history.by_verb["silent"]:
        yield Breach(6, "starved", f"{record.fields[0]} did not finish its work once the chaos was over")


def clients_are_told(history: History) -> Iterator[Breach]:
    connected = {record.fields[0] for record in history.by_verb["daemon_killed"]}
    told = {record.actor for record in history.by_verb["disconnected"]}
    for id in connected - told:
        yield Breach(7, "not told", f"client {id} did not learn that the daemon died")
    for id in () if connected else told:
        yield Breach(6, "cut off", f"client {id} lost its connection")


def check(records: Iterable[Record]) -> list[Breach]:
    history = History(records)
    if history.by_verb["daemon_killed"]:  # and with it the records that were on their way to the scribe
        return list(clients_are_told(history))
    rules = (nobody_starves, at_most_once, in_order, no_silent_loss, topics_tell_what_was_missed,
             calls_end_once, queues_are_bounded, names_go_first, clients_are_told)
    return [breach for rule in rules for breach in rule(history)]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit("\n".join(map(str, check(read_records(Path(sys.argv[1]))))) or 0)
