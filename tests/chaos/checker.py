"""usage: checker.py FOLDER
Holds the history in a folder of journals against the seven promises of docs/model.md, and the rules of
docs/topics.md."""

import math
import sys
from pathlib import Path
from typing import Iterable, Iterator

import feeds
import ledger
from history import (POOLS, PROVIDED, PROVIDED_SINGLES, Actor, Address, Breach, History, Receipt, Record,
                     read_records)

QUEUED_NAMES = (*PROVIDED_SINGLES, *POOLS, "topic")  # order holds within each, not between it and others


def at_most_once(history: History) -> Iterator[Breach]:
    for record in history.strays:
        yield Breach(1, "invented", str(record))
    for message in history.messages.values():
        ports = [receipt.port for receipt in message.receipts]
        bounced = [bounce.port for bounce in message.bounces]
        # Each member of a topic has its own copy.
        most_ports, most_bounces = (len(set(ports)), len(set(bounced))) if message.is_copied else (1, 1)
        if len(ports) > most_ports or len(bounced) > most_bounces:
            yield Breach(1, "duplicate", f"{message} came {len(ports)} times, {len(bounced)} times back")
        if any(port.name != "feed" if message.is_publish else message.to not in (port.id, port.name)
               for port in ports):
            yield Breach(1, "misdelivered", f"{message} came to {[port.id for port in ports]}")


def overtaken(receipts: Iterable[Receipt]) -> Iterator[tuple[Receipt, Receipt]]:
    """Each receipt that came after a later message of its stream, with that one's."""
    latest: dict[tuple[Actor, Address], Receipt] = {}
    for receipt in receipts:
        message = receipt.message
        if message.is_publish:  # feeds.py checks those
            continue
        # A reload holds back the ports that have names, while the home port goes on.
        stream = message.sender, message.to if message.to in QUEUED_NAMES else receipt.port.name == "home"
        if stream in latest and latest[stream].message.serial > message.serial:
            yield receipt, latest[stream]
        else:
            latest[stream] = receipt


def in_order(history: History) -> Iterator[Breach]:
    def may_have_come_back(late: Receipt, early: Receipt) -> bool:
        """Whether another member can have held the late message until the early one was sent, and then
        closed without seeing it."""
        return late.message.to in POOLS and any(
            port.name == late.message.to and port is not late.port and not port.has_drained and
            port.opened <= late.time and port.gone_by >= early.message.sent and
            (port.closing <= late.time or port.closing == math.inf) for port in history.ports.values())

    # A provided name is one receiver, whoever holds it.
    receivers = [actor.receipts for actor in history.actors.values()] + [
        sorted((receipt for port in history.ports.values() if port.name == name for receipt in port.receipts),
               key=lambda receipt: receipt.time) for name in PROVIDED_SINGLES]
    for receipts in receivers:
        for late, early in overtaken(receipts):
            if not may_have_come_back(late, early):
                yield Breach(1, "reordering", f"{late.message} came to {late.port.owner.id} "
                                              f"after {early.message} came to {early.port.owner.id}")


def refusals_are_true(history: History) -> Iterator[Breach]:
    for post in history.messages.values():
        if post.refusal and (post.receipts or post.dead_at):
            yield Breach(2, "false refusal", f"{post} was refused with {post.refusal}, and arrived")
        port = history.ports.get(post.to) if isinstance(post.to, int) else None
        codes = [post.refusal, *(end.code for end in post.ends), *(bounce.reason for bounce in post.bounces)]
        if port and port.survives and "closed" in codes:
            yield Breach(2, "false closing", f"{post} found its port closed, which never was")


def pools_keep_to_concurrency(history: History) -> Iterator[Breach]:
    for port in history.ports.values():
        kept_until: list[float] = []
        for receipt in port.receipts if port.concurrency else ():
            kept_until = [time for time in kept_until if time > receipt.time]
            if len(kept_until) >= port.concurrency:
                yield Breach(4, "concurrency", f"{receipt.message} came to port {port.id}, which had "
                                               f"{len(kept_until)} of {port.concurrency} posts unfinished")
            if receipt.plan == "keep":
                kept_until.append(receipt.finishing.time if receipt.finishing else math.inf)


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


def services_survive_errors(history: History) -> Iterator[Breach]:
    for record in history.by_verb["broke"]:
        yield Breach(6, "fatal error", f"{record.fields[0]} ended on an error that it should have survived")


def clients_are_told(history: History) -> Iterator[Breach]:
    connected = {record.fields[0] for record in history.by_verb["daemon_killed"]}
    told = {record.actor for record in history.by_verb["disconnected"]}
    for id in connected - told:
        yield Breach(7, "not told", f"client {id} did not learn that the daemon died")
    for id in () if connected or history.by_verb["daemon_stopped"] else told:
        yield Breach(6, "cut off", f"client {id} lost its connection")


def breaches(records: list[Record]) -> Iterator[Breach]:
    history = History(records)
    if history.by_verb["daemon_killed"]:  # and with it the records that were on their way to the scribe
        return clients_are_told(history)
    rules = (nobody_starves, at_most_once, in_order, refusals_are_true, ledger.check,
             topics_tell_what_was_missed, calls_end_once, queues_are_bounded, pools_keep_to_concurrency,
             names_go_first, services_survive_errors, clients_are_told, feeds.check)
    return (breach for rule in rules for breach in rule(history))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit("\n".join(map(str, breaches(read_records(Path(sys.argv[1]))))) or 0)
