"""The Python client's publish, patterns and retained values."""

import os
import queue
import select
import socket
import time
from unittest import mock

import isoport
import pytest
from access_case import ALICE, AccessTest, needs_root, rule
from harness import DEADLINE
from python_case import AsyncioTest, PythonTest

BAD_TIMESTAMP = isoport.Packed(b"\xd4\xff\x00")


def names(count):
    return [f"site.{number:06}" for number in range(count)]


def receive(client, count):
    messages = (client.receive(DEADLINE) for _ in range(count))
    return [(message.name, message.value, message.retained) for message in messages]


def relay(listener, daemon_path, cut_after=None, hold_back=None):
    """Carries one connection to the daemon. It ends once the daemon has sent the bytes `cut_after`, and it
    drops a write of the client's that has the bytes `hold_back`."""
    with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(daemon_path)
        while True:
            source = select.select([client, daemon], [], [])[0][0]
            data = source.recv(65536)
            if source is daemon:
                client.sendall(data)
            elif not (hold_back and hold_back in data):
                daemon.sendall(data)
            if not data or (source is daemon and cut_after and cut_after in data):
                return


class Rules:
    def retain_all(self, names):
        """Retains each name as its own value."""
        with isoport.connect(self.socket_path) as publisher:
            for name in names:
                publisher.publish(name, name, retain=True, confirm=False)

    def test_a_publish_needs_no_subscriber_and_is_refused_like_a_post(self):
        client = self.client()
        client.publish("nobody.listens", 1)
        self.assertEqual(client.retained("*"), [])
        port = client.register("desk")
        for to, value, cause in [("desk", 1, "not a topic"), (port, 1, "port's id"), ("site.*", 1, "*"),
                                 ("site.a", port, "port")]:
            with self.raises(isoport.Invalid, cause, delivered=False):
                client.publish(to, value, retain=True)
        for _ in range(2):
            client.publish("desk", confirm=False)
        with self.raises(isoport.Invalid, "not a topic", delivered=False, failed_posts=2):
            client.flush()

    def test_a_port_gets_one_copy_for_several_patterns_and_can_leave_each(self):
        client = self.client()
        for pattern in "site.*", "*.door", "end":
            client.subscribe(pattern)
        for name in "site.door", "site.lamp", "shed.lamp", "shed.door":
            client.publish(name, 1, confirm=False)
        client.flush()
        client.unregister("site.*")
        for name in "site.lamp", "site.door", "end":
            client.publish(name, 2)
        self.assertEqual(receive(client, 5), [("site.door", 1, False), ("site.lamp", 1, False),
                                              ("shed.door", 1, False), ("site.door", 2, False),
                                              ("end", 2, False)])

    def test_a_retained_value_comes_first_with_its_time(self):
        client = self.client()
        before = time.time()
        client.publish("site.a", "old", retain=True)
        client.publish("site.a", "current", retain=True)
        after = time.time()
        client.subscribe("site.*")
        client.publish("site.a", "live", retain=True)
        first, second = client.receive(DEADLINE), client.receive(DEADLINE)
        self.assertEqual((first.name, first.value, first.retained), ("site.a", "current", True))
        self.assertTrue(before - 0.001 <= first.published <= after, (before, first.published, after))
        self.assertEqual((second.value, second.retained, second.published), ("live", False, None))

    def test_each_handler_gets_what_its_own_pattern_matches(self):
        client, seen = self.client(), {"site.*": queue.Queue(), "*.door": queue.Queue()}
        self.retain_all(["site.door"])
        for pattern, messages in seen.items():
            self.in_thread(client.serve, pattern, kind="topic",
                           handler=lambda _, messages=messages: messages.put(isoport.current_message()))
            first = messages.get(timeout=DEADLINE)
            self.assertEqual((first.name, first.retained), ("site.door", True))
        for name in "site.lamp", "shed.door", "site.door":
            client.publish(name)
        self.assertEqual({pattern: [messages.get(timeout=DEADLINE).name for _ in range(2)]
                          for pattern, messages in seen.items()},
                         {"site.*": ["site.lamp", "site.door"], "*.door": ["shed.door", "site.door"]})

    def test_retained_values_are_read_and_cleared_across_pages(self):
        self.start_daemon(mailbox_size="64KiB")
        client = self.client()
        self.retain_all(names(500))
        before = time.time()
        client.publish("other", BAD_TIMESTAMP, retain=True)
        self.assertIsNotNone(client.request("retained", name="site.*")["next"])
        self.assertEqual([(row.name, row.value) for row in client.retained("site.*")],
                         [(name, name) for name in names(500)])
        self.assertEqual([client.clear_retained("site.*") for _ in range(2)], [500, 0])
        [left] = client.retained("*")
        self.assertEqual((left.name, left.value), ("other", BAD_TIMESTAMP))
        self.assertTrue(before - 0.001 <= left.published <= time.time(), (before, left))
        with self.raises(isoport.Invalid):
            client.retained("two words")

    def test_a_captured_job_has_the_published_name_and_its_queue(self):
        client = self.client()
        client.request("queue_create", name="uplink", capture=["site.*"], ordered=True)
        client.publish("site.a", 1, retain=True)
        client.publish("site.b", 2, confirm=False)
        client.flush()
        self.assertEqual(self.rows("queues")[0]["waiting"], 2)
        client.enqueue("uplink", 3)
        client.join_pool("uplink")
        for name, value in ("site.a", 1), ("site.b", 2), ("uplink", 3):
            job = client.receive(DEADLINE)
            self.assertEqual((job.name, job.value, job.queue, job.retained), (name, value, "uplink", False))
            job.reply()

    def test_a_publish_that_a_queue_refuses_has_been_delivered(self):
        client, large = self.client(), "x" * 2000
        client.request("queue_create", name="uplink", capture=["site.*"], max_size=1024)
        client.subscribe("site.*")
        with self.raises(isoport.Full, "uplink", delivered=True):
            client.publish("site.a", large)
        client.publish("site.b", large, confirm=False)
        with self.raises(isoport.Full, "uplink", delivered=True, failed_posts=1):
            client.flush()
        with self.raises(isoport.Full, "uplink", delivered=True):
            client.post("site.c", large, optional=True)
        self.assertEqual(receive(client, 3), [(f"site.{each}", large, False) for each in "abc"])
        with self.raises(isoport.Full, delivered=False):
            client.post("uplink", large)

    def check_unread_snapshot(self, count):
        client = self.client()
        self.retain_all([*names(count), "shed"])
        client.subscribe("site.*")
        self.wait_until(lambda: client.request("status") and client._session.connection.throttled,
                        "the client's queue to fill")
        client.subscribe("shed*")
        client.publish(names(count)[-1], "live", retain=True)
        self.assertEqual(client.retained("shed")[0].value, "shed")
        *snapshot, live = receive(client, count + 2)
        self.assertEqual(sorted(snapshot), [(name, name, True) for name in ["shed", *names(count)]])
        self.assertEqual(live, (names(count)[-1], "live", False))

    def test_an_unread_snapshot_holds_up_no_request_and_arrives_whole(self):
        self.start_daemon(mailbox_size="64KiB")
        self.check_unread_snapshot(2000)

    @pytest.mark.scale
    def test_an_unread_snapshot_of_100_000_values(self):
        self.check_unread_snapshot(100_000)

    def test_the_gap_comes_ahead_of_one_new_snapshot_even_if_an_attempt_fails(self):
        self.start_daemon(mailbox_size="64KiB")
        daemon_path, listener = self.socket_path, socket.socket(socket.AF_UNIX)
        self.addCleanup(listener.close)
        listener.bind(str(self.folder / "relay.sock"))
        listener.listen()

        def carry_three_connections():
            relay(listener, daemon_path, cut_after=b"cut here")
            relay(listener, daemon_path, cut_after=b"published_ms", hold_back=b"sync")
            relay(listener, daemon_path)

        self.in_thread(carry_three_connections)
        with mock.patch.object(self, "socket_path", listener.getsockname()):
            client = self.client(reconnect=True)
        self.retain_all(names(1000))
        for pattern in "site.*", "given.up.*", "shed.*":
            client.subscribe(pattern)
        client.unregister("given.up.*")
        snapshot = [(name, name, True) for name in names(1000)]
        self.assertEqual(receive(client, 1000), snapshot)
        self.observer.post("shed.door", "cut here", publish=True)
        self.assertEqual(client.receive(DEADLINE).value, "cut here")
        self.assertEqual(client.receive(DEADLINE).gap.lost_names, {})
        for name in "given.up.a", "shed.door":
            client.publish(name, "again")
        self.assertEqual(receive(client, 1001), [*snapshot, ("shed.door", "again", False)])


class Blocking(Rules, PythonTest):
    pass


class Asyncio(Rules, AsyncioTest):
    pass


@needs_root
class Rights(AccessTest):
    def test_clearing_says_what_it_had_to_leave(self):
        self.start_with(rule(ALICE, subscribe=["site.*"], send=["site.mine.*"]))
        for name in "site.mine.a", "site.mine.b", "site.theirs", "hidden":
            self.observer.post(name, 1, retain=True)
        os.seteuid(ALICE.uid)
        try:
            client = isoport.connect(self.socket_path)
        finally:
            os.seteuid(0)
        with client, self.assertRaisesRegex(isoport.Denied, "cleared 2 .* left 1") as caught:
            client.clear_retained("*")
        self.assertEqual(caught.exception.data, {"cleared": 2, "denied": 1})
        rows = self.observer.request("retained", name="*")["rows"]
        self.assertEqual([row["name"] for row in rows], ["hidden", "site.theirs"])
