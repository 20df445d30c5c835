"""Every limit of the manual at, past and far past its value, in a daemon under a memory cap.

A trial asks for an amount, and gives the errors that it met. Far past a size is more than the cap, so a
daemon that took the memory first and refused afterwards would fail."""

import contextlib
import re
import struct
from typing import Any, Callable, NamedTuple, Optional

import pytest

import wire
from access_case import ALICE, needs_root, rule
from build_tree import SOURCE
from descriptor_case import DescriptorClient, Fd
from memory_cap_case import CAP, MIB, CappedTest
from protocol_case import KIB, NEVER, now_ms, sized
from wire import FOREVER, POST, Raw

pytestmark = pytest.mark.transport

PIECE = 64 * KIB
TIME_MS = 50
STOP_MS = 200
PAST_THE_CAP = CAP + 16 * MIB


def errors_of(client, start, amounts):
    """Calls `start` with each amount. Results that have not come by the end are of requests that wait."""
    errors = []
    for first in range(0, len(amounts), 200):
        for amount in amounts[first:first + 200]:
            start(amount)
        client.request("throttle", on=False)  # not sync, which would wait for them
        errors += [result.error for some in client.results.values() for result in some if result.error]
        client.results.clear()
    return errors


def pieces(total):
    return [PIECE] * (total // PIECE - 1) + [PIECE + total % PIECE]


def counted(make_start):
    """A trial that asks for one thing after another, and gets exactly as many as the limit."""
    def trial(test, count):
        client = test.connect()
        errors = errors_of(client, make_start(test, client), range(count))
        test.assertEqual(count - len(errors), test.row.value)
        return errors
    return trial


def posted(make_message):
    def trial(test, amount):
        client, port = test.holder()
        return errors_of(client, lambda _: client.start_post(port, make_message(amount)), [amount])
    return trial


def scripted(source, **params):
    """A trial whose script has `amount`, and raises the refusal."""
    def trial(test, amount):
        try:
            test.spawn(test.connect(), f'local iso, amount = require "isoport", ... {source}', message=amount,
                       **params)
        except wire.Refused as refusal:
            return [refusal.error]
        return []
    return trial


def timed(trial):
    """No test can be punctual. So a time is tried with one wait that never ends and with many, and what holds
    at its value is that none ends sooner."""
    def timed_trial(test, count):
        start, finish = trial(test)
        began = now_ms()
        started = [start() for _ in range(count)]
        errors = [finish(started[0])]
        test.assertGreaterEqual(now_ms() - began, TIME_MS)
        return errors + [finish(each) for each in started[1:]]
    return timed_trial


def message_bytes(test, size):
    if size < CAP:
        return posted(sized)(test, size)
    client = test.connect()
    client.write(struct.pack(">I", size))
    return [client.result(0).error]


def mailbox_bytes(test, total):
    (_, port), sender = test.throttled(), test.connect()
    with test.refused("too_large") as error:
        sender.post(port, sized(test.row.value))
    overhead = int(re.search(r"takes (\d+) bytes", error["message"])[1]) - test.row.value
    return errors_of(sender, lambda size: sender.start_post(port, sized(size - overhead), timeout_ms=0),
                     pieces(total))


def queued_bytes(connect):
    def trial(test, total):
        holder, sender = test.connect_by_socket(), connect(test)
        holder.open("sink")
        holder.request("throttle", on=True)
        errors = errors_of(sender, lambda size: sender.start_post("sink", sized(size)), pieces(total))
        holder.close()
        return errors
    return trial


def unfinished_frames(test, total):
    """Each client sends all of a frame but its last byte, before any sends that."""
    data = wire.frame(POST, 1, "nobody", {"optional": True}, sized(2 * MIB))
    clients = [test.connect_by_socket() for _ in range(total // (2 * MIB))]
    for client in clients:
        client.write(data[:-1])
    test.assertLess(test.status()["memory"], 2 * test.row.value)
    for client in clients:
        client.write(data[-1:])
    return [error for client in clients if (error := client.result(1).error)]


def loaded_isolates(test, total):
    """Spawns until the daemon holds that much. spawn_file returns once the child has taken its memory."""
    test.write_file("child.lua", "")
    client, port = test.holder()
    test.spawn(client, """
        local iso = require "isoport"
        while iso.service("status").memory < ... do
          iso.spawn_file("child.lua", nil, {paused = true, linked = true})
        end
        error("reached", 0)
    """, message=total, grants={"inspect": True}, on_error=port, wait=False)
    text, _ = client.receive().message
    return [] if text == "reached" else [{"code": "failed", "message": text}]


def opening(test, client):
    return lambda _: client.start_request("open")


def registering(test, client):
    port = client.open()
    return lambda number: client.start_request("register", name=f"name{number}", port=port)


def looking_up(test, client):
    return lambda number: client.start_request("lookup", name=f"name{number}", wait_ms=FOREVER)


def spawning(test, client):
    return lambda _: client.start_request("spawn", path="/idle.lua", source="", paused=True)


def connections(test, count):
    test.status()  # the observer is the first
    clients = [test.connect() for _ in range(test.row.value - 1)]
    errors = []
    for _ in range(count - test.row.value):
        with contextlib.closing(test.connect(hello=False)) as extra:
            errors.append(extra.result(0).error)
    test.disconnect(clients[0])
    return errors


def suspended_handlers(test, count):
    """This limit holds messages back, and refuses none."""
    client = test.connect()
    test.spawn(client, """
        local iso = require "isoport"
        local gate, started, question = iso.completer(), 0, iso.port()
        iso.register("work", iso.port(function() started = started + 1; gate.future:await() end))
        iso.register("started", question)
        iso.timer(0, function()
          while true do
            local _, reply = question:receive()
            reply(started)
            gate:complete()
            gate = {future = gate.future, complete = type}
          end
        end)
    """)
    errors = errors_of(client, lambda _: client.start_post("work", None), range(count))
    test.assertEqual(client.call("started", None), test.row.value)
    test.wait_until(lambda: client.call("started", None) == count, "the rest to start")
    return errors


def endless_events(test):
    client = test.connect()
    return (lambda: client.start_request("spawn", path="/spin.lua", source="while true do end"),
            lambda id: client.result(id).error)


def posts_without_room(test):
    (_, port), client = test.throttled(), test.connect()
    for size in (MIB, 16 * KIB):
        while not client.result(client.start_post(port, bytes(size), timeout_ms=0)).error:
            pass
    test.fill(client, port)
    return lambda: client.start_post(port, None), lambda id: client.result(id).error


def unanswered_calls(test):
    (_, port), client = test.throttled(), test.connect()
    return lambda: client.start_call(port, None), lambda id: client.result(id).error


def unfinished_at_the_stop(test, count):
    """No test can be punctual, so what holds at this limit's value is that the stop does not give up sooner.
    The daemon does not live to refuse anything, and another takes its place."""
    (_, port), client = test.throttled(), test.connect()
    errors = errors_of(client, lambda _: client.start_post(port, None), range(count))
    began = now_ms()
    test.assertEqual(test.daemon.stop(), 0)
    test.assertGreaterEqual(now_ms() - began, 0.9 * STOP_MS)
    test.assertIn("(limit stop_timeout)", test.daemon.log)
    test.assertRegex(test.daemon.log, f"stopped with {count} posts? unfinished")
    test.start_daemon()
    return errors


def named(test, length):
    client, port = test.holder()
    name = "n" * length
    starts = [lambda: client.start_request("register", name=name, port=port),
              lambda: client.start_request("lookup", name=name), lambda: client.start_post(name, None)]
    errors = errors_of(client, lambda start: start(), starts)
    test.assertIn(len(errors), (0, len(starts)))
    return errors


def queued_descriptors(test, count):
    receiver, client = (DescriptorClient(test.socket_path, descriptors=True) for _ in range(2))
    with contextlib.closing(receiver), contextlib.closing(client), open("/dev/null") as file:
        port = receiver.open()
        receiver.request("throttle", on=True)
        errors = errors_of(client, lambda _: client.start_post(port, Fd(file.fileno())), range(count))
    test.assertEqual(count - len(errors), test.row.value)
    return errors


class Row(NamedTuple):
    limit: str
    route: str
    value: Any
    trial: Callable
    at: Optional[int]
    past: int
    far_past: int
    code: Optional[str]


ROWS = [
    Row("message_size", "client", 8 * MIB, message_bytes, 8 * MIB, 8 * MIB + 1, 2**32 - 1, "too_large"),
    # A few tables that refer to each other twice: {m} has a power of two of bytes, and `true` adds one.
    Row("message_size", "lua", MIB, scripted("""
        local m, size = ("x"):rep(1020), 1024
        while 2 * size <= amount do m, size = {m, m}, 2 * size end
        iso.send(iso.port(function() end), {m, amount > size or nil})"""), MIB, MIB + 1, 2**38, "failed"),
    Row("mailbox_size", "client", MIB, mailbox_bytes, MIB, MIB + 1, PAST_THE_CAP, "full"),
    # Where overhead counts, "at" leaves room for that.
    Row("isolate_memory", "pieces", 4 * MIB, scripted("""
        local kept = {} for n = 1, amount // 16384 do kept[n] = ("x"):rep(16384) end"""),
        4 * MIB - 128 * KIB, 4 * MIB, 2**40, "failed"),
    Row("isolate_memory", "at_once", 4 * MIB, scripted('local kept = ("x"):rep(amount)'),
        2 * MIB - 128 * KIB, 4 * MIB, 2**31 - 1, "failed"),
    # A key of 4 bytes with 953 of text counts as 1 KiB. The first key takes the remainder too.
    Row("store_size", "writes", MIB, scripted("""
        for n = 1, amount // 1024 do
          require("isoport.store").set(("<I4"):pack(n), ("x"):rep(953 + (n == 1 and amount % 1024 or 0)))
        end""", grants={"store": "s"}), MIB, MIB + 1, 2**40, "failed"),
    Row("ports", "ports", 100, counted(opening), 100, 101, 5000, "limit"),
    Row("ports", "names", 100, counted(registering), 100, 101, 5000, "limit"),
    Row("requests", "lookups", 100, counted(looking_up), 100, 101, 5000, "limit"),
    Row("events", "handlers", 100, suspended_handlers, 100, 101, 5000, None),
    Row("event_time", "loops", f"{TIME_MS}ms", timed(endless_events), None, 1, 10, "failed"),
    Row("send_timeout", "posts", f"{TIME_MS}ms", timed(posts_without_room), None, 1, 2000, "full"),
    Row("call_timeout", "calls", f"{TIME_MS}ms", timed(unanswered_calls), None, 1, 2000, "timeout"),
    Row("stop_timeout", "posts", f"{STOP_MS}ms", unfinished_at_the_stop, None, 1, 2000, None),
    Row("isolates", "spawns", 20, counted(spawning), 20, 21, 5000, "limit"),
    Row("clients", "connections", 10, connections, 10, 11, 500, "limit"),
    Row("user_descriptors", "posts", 100, queued_descriptors, 100, 101, 2000, "limit"),
    Row("user_memory", "one_client", 8 * MIB,
        queued_bytes(lambda test: test.connect_as(ALICE, transport="socket")),
        4 * MIB - 256 * KIB, 4 * MIB, PAST_THE_CAP, "limit"),
    Row("memory", "messages", 8 * MIB, queued_bytes(CappedTest.connect_by_socket),
        8 * MIB - 256 * KIB, 8 * MIB, PAST_THE_CAP, "limit"),
    Row("memory", "frames", 16 * MIB, unfinished_frames, 12 * MIB, 18 * MIB, PAST_THE_CAP, "limit"),
    Row("memory", "isolates", 8 * MIB, loaded_isolates, 8 * MIB - 256 * KIB, 8 * MIB + 1, 2**40, "failed"),
    # These children take their memory whenever they come to load, so no amount is just at the limit.
    Row("memory", "spawn_bomb", 8 * MIB, scripted("""
        for _ = 1, amount do iso.spawn(function() end, nil, {paused = true, linked = true}) end"""),
        None, 20_000, 2**40, "failed"),
    Row("nesting", "client", 30, posted(lambda depth: Raw(b"\x91" * depth + b"\0")), 30, 31, 8 * MIB - 1,
        "invalid"),
    Row("nesting", "lua", 30, scripted("""
        local m = 0 for _ = 1, amount do m = {m} end
        iso.send("nobody", m, {optional = true})"""), 30, 31, 200_000, "failed"),
    Row("name_length", "client", 255, named, 255, 256, 4 * MIB, "invalid"),
]
FIXED = {"nesting", "name_length"}  # these have no key, so their errors give the number


class Edges(CappedTest):
    limits = {"send_timeout": NEVER, "call_timeout": NEVER}

    def test_every_limit_of_the_manual_and_of_the_daemon_has_a_row(self):
        table = (SOURCE / "docs/model.md").read_text().partition("\n## Limits\n")[2]
        keys = {row.limit for row in ROWS} - FIXED
        self.assertEqual(set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)), keys)
        self.assertEqual(set(self.status()["limits"]), keys)

    def try_amount(self, row, amount):
        self.row = row
        self.start_capped(rule(ALICE, send=["*"]), **({} if row.limit in FIXED else {row.limit: row.value}))
        errors = row.trial(self, amount)
        if amount == row.at or not row.code:
            self.assertEqual(errors, [])
        else:
            self.assertEqual({error["code"] for error in errors}, {row.code}, errors[:1])
            word = str(row.value) if row.limit in FIXED else row.limit
            for message in {error["message"] for error in errors}:
                self.assertRegex(message, rf"\b{word}\b")
                self.assertNotIn("out of memory", message)
                self.assertLess(len(message), KIB)
        client, port = self.holder()
        self.wait_until(lambda: not client.result(client.start_post(port, "well")).error, "a post")
        self.assertEqual(client.receive().message, "well")


def add_test(row, place):
    def test(self):
        self.try_amount(row, getattr(row, place))

    setattr(Edges, f"test_{place}_{row.limit}_by_{row.route}",
            needs_root(test) if row.limit == "user_memory" else test)


for each in ROWS:
    for where in ("at", "past", "far_past"):
        if getattr(each, where) is not None:
            add_test(each, where)
