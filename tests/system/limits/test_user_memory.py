"""No user can exhaust the daemon, by any route; and the log says who tried."""

import os
import re
import select
import struct

import pytest

import wire
from access_case import ALICE, BOB, STRANGER, AccessTest, User, needs_root
from harness import SANITIZED
from protocol_case import ECHO, KIB, NEVER
from wire import CALL, FOREVER, POST, REQUEST, RESULT

pytestmark = [pytest.mark.asan, pytest.mark.transport]

MIB = 1024 * KIB
USER_MEMORY = 2 * MIB
SLACK = 128 * KIB  # the administrators' own connections, and pages


class UserMemoryTest(AccessTest):
    limits = {"user_memory": USER_MEMORY, "call_timeout": NEVER, "send_timeout": NEVER}

    def connect(self, name=None, hello=True):
        """Administrators stay on their sockets, so that their rings are not taken for a user's memory."""
        client = wire.Client(self.socket_path, name, hello, transport="socket")
        self.addCleanup(client.close)
        return client

    def start(self, **options):
        self.start_with({"group": ALICE.gid, "send": ["*"], "own": ["*"], "subscribe": ["*"]}, **options)
        self.spawn(self.observer, ECHO)
        self.memory_at_start, self.resident_at_start = self.status()["memory"], self.daemon.resident_bytes()

    def hoard(self, client, start, batch=100):
        """Calls `start` with one number after another, until a frame that it sent is refused for the limit.
        Gives the values of those that succeeded."""
        results = []
        for first in range(0, 100_000, batch):
            for number in range(first, first + batch):
                start(number)
            # Not sync, which would wait for posts that wait.
            client.request("throttle", on=False)
            results += [result for some in client.results.values() for result in some]
            client.results.clear()
            if errors := [result.error for result in results if result.error]:
                self.assertEqual({error["code"] for error in errors}, {"limit"})
                self.assertIn("user_memory", errors[0]["message"])
                return [result.value for result in results if not result.error]
        self.fail("there is no bound")

    def assert_holds_at_most(self, size):
        self.assertLess(self.status()["memory"] - self.memory_at_start, size + SLACK)
        if not SANITIZED:
            self.assertLess(self.daemon.resident_bytes() - self.resident_at_start, 2 * size + 2 * MIB)

    def assert_serves(self, *users):
        for client in [self.connect_as(user) for user in users] + [self.connect()]:
            client.open()
            self.assertEqual(len(client.call("echo", bytes(20 * KIB))), 20 * KIB)
            self.disconnect(client)

    def assert_contained(self, hoarder, size=USER_MEMORY // 2):
        """One client has all that it can get. Nobody else notices, and the log names it."""
        self.assert_holds_at_most(size)
        self.assert_serves(ALICE, BOB)
        self.wait_for_log("user_memory", f"pid {hoarder.pid}", f"uid {ALICE.uid}")

    def assert_all_comes_back(self, *clients):
        for client in clients:
            self.disconnect(client)
        self.wait_until(lambda: self.status()["memory"] < self.memory_at_start + 32 * KIB, "the memory")

    def connect_until_refused(self, user):
        """Gives the clients that got in, and the error of the first that did not."""
        clients = []
        while len(clients) < 500:
            client = self.connect_as(user, hello=False)
            try:
                client.send(REQUEST, 0, "hello", {"version": 1})
            except BrokenPipeError:
                pass
            result = client.result(0)
            if result.error:
                self.assertEqual(result.code, "limit")
                return clients, result.error["message"]
            client.hello = result.value
            clients.append(client)
        self.fail("there is no bound")


@needs_root
class Routes(UserMemoryTest):
    def setUp(self):
        super().setUp()
        self.start()
        self.hoarder = self.connect_as(ALICE, "hoarder")

    def test_ports(self):
        self.hoard(self.hoarder, lambda _: self.hoarder.start_request("open", label="x" * 200))
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder)

    def test_names(self):
        port = self.hoarder.open()
        self.hoard(self.hoarder,
                   lambda n: self.hoarder.start_request("register", name=f"{n:x>200}", port=port))
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder)

    def test_pools_that_it_has_left_with_work_in_hand(self):
        port = self.hoarder.open()
        self.hoarder.request("throttle", on=True)
        for number in range(100_000):
            name = f"pool{number}"
            ids = [self.hoarder.start_request("register", name=name, port=port, kind="pool"),
                   self.hoarder.start_post(name, None), self.hoarder.start_request("unregister", name=name)]
            if "limit" in [self.hoarder.result(id).code for id in ids]:
                break
        # Each keeps its pool, which with its message takes over 1 KiB.
        self.assertLess(number, USER_MEMORY // 2 // KIB)
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder)

    def test_watches(self):
        ports = [self.hoarder.open() for _ in range(100)]
        self.hoard(self.hoarder, lambda n: self.hoarder.start_request("watch", port=ports[n % 100],
                                                                      listener=ports[n // 100]))
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder)

    def test_lookups_that_wait(self):
        self.hoard(self.hoarder,
                   lambda n: self.hoarder.start_request("lookup", name=f"n{n}", wait_ms=FOREVER))
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder)

    def test_calls(self):
        callee, port = self.throttled()
        self.hoard(self.hoarder, lambda _: self.hoarder.start_call(port, None))
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder, callee)

    def test_calls_that_it_takes_and_never_answers(self):
        port, caller = self.hoarder.open(), self.connect()
        for _ in range(100):
            ids = [caller.start_call(port, None) for _ in range(100)]
            caller.request("sync")
            self.hoarder.request("sync")
            if any(id in caller.results for id in ids):
                break
        self.assertEqual({some[0].code for some in caller.results.values()}, {"limit"})
        self.disconnect(caller)
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder)

    def test_messages_in_many_mailboxes(self):
        receivers = [self.throttled() for _ in range(4)]
        self.hoard(self.hoarder, lambda n: self.hoarder.start_post(receivers[n % 4][1], bytes(KIB)))
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder, *(client for client, _ in receivers))

    def test_messages_that_it_does_not_read(self):
        port, sender = self.hoarder.open(), self.connect()
        self.hoarder.request("throttle", on=True)
        self.hoard(sender, lambda _: sender.start_post(port, bytes(KIB)))
        self.assert_contained(self.hoarder)
        self.assert_all_comes_back(self.hoarder, sender)

    def test_results_that_it_does_not_read(self):
        flood = self.connect_as(ALICE, transport="socket")
        requests, sent = wire.frame(REQUEST, 0, "status", None) * 1000, 0
        flood.socket.setblocking(False)
        while (is_writable := select.select([], [flood.socket], [], 0.05)[1]) or not self.daemon.log.count(
                "user_memory"):
            sent += flood.socket.send(requests[sent % len(requests):]) if is_writable else 0
            self.assertLess(sent, 4 * MIB, "the daemon never stopped reading")
        self.assert_holds_at_most(USER_MEMORY // 2)
        self.assert_serves(ALICE, BOB)
        flood.socket.settimeout(wire.DEADLINE)
        for _ in range(sent * 1000 // len(requests)):
            self.assertEqual(flood.result(0).code, "denied")
        self.assert_all_comes_back(self.hoarder, flood)

    def test_frames_that_it_never_finishes(self):
        clients = [self.connect_as(ALICE) for _ in range(20)]
        for client in clients:
            client.write(wire.frame(POST, 1, "echo", None, bytes(700 * KIB))[:-1])
        self.assert_holds_at_most(USER_MEMORY)
        self.assert_serves(BOB)
        for client in reversed(clients):
            client.write(b"\0")
        self.assertEqual([client.result(1).code for client in clients].count("limit"), 18)
        self.assertEqual({client.call("echo", "in step") for client in clients}, {"in step"})

    def test_the_room_that_a_large_frame_once_took(self):
        for client in [self.connect_as(ALICE) for _ in range(30)]:
            client.write(wire.frame(POST, 1, "absent", None, bytes(700 * KIB)) + struct.pack(">I", 100))
            self.assertEqual(client.result(1).code, "not_found")
        self.assert_holds_at_most(USER_MEMORY)


@needs_root
class Connections(UserMemoryTest):
    def test_posts_that_wait_for_ever_count_after_their_clients_have_gone(self):
        self.start(mailbox_size="64KiB")
        receiver, port = self.throttled()
        for _ in range(6):
            try:
                client = self.connect_as(ALICE)
            except EOFError:  # what the others left leaves no room even for a connection
                break
            self.hoard(client, lambda _: client.start_post(port, bytes(4 * KIB), timeout_ms=FOREVER), 20)
            self.disconnect(client)
        self.assertGreater(self.status()["memory"] - self.memory_at_start, USER_MEMORY // 2)
        self.assert_holds_at_most(USER_MEMORY)
        self.assert_serves(BOB)
        self.assert_all_comes_back(receiver)
        self.assert_serves(ALICE)

    def test_connections_are_charged_before_hello(self):
        self.start(user_memory="256KiB")
        silent = [self.connect_as(ALICE, hello=False) for _ in range(20)]
        self.assert_fatal(silent[-1], "limit", "user_memory")
        self.assertLess(len(self.rows("clients", uid=ALICE.uid)), 16)
        self.assert_serves(BOB)

    def check_places_are_left(self, limit, for_one):
        clients, message = self.connect_until_refused(ALICE)
        self.assertEqual(len(clients), for_one)
        self.assertIn(limit, message)
        self.assert_serves(BOB)
        self.connect_until_refused(BOB)
        others, message = self.connect_until_refused(User(61009))
        self.assertEqual(others, [])
        self.assertIn("administrators", message)
        for stranger in [self.connect_as(User(STRANGER.uid, 1), hello=False) for _ in range(70)]:
            self.assert_fatal(stranger, "denied")
        self.assert_serves()
        self.disconnect(clients[0])
        self.assert_serves(ALICE)

    def test_users_cannot_take_all_of_the_limit_clients(self):
        self.start(clients=16)
        self.check_places_are_left("limit clients", 6)

    def test_users_cannot_take_all_of_the_descriptors(self):
        self.start(wrapper=("prlimit", "--nofile=64"))
        self.check_places_are_left("open files", 12)

    def test_rings_take_no_more_than_half_of_a_users_share(self):
        self.start(user_memory="8MiB")
        codes = []
        for user in [ALICE] * 6 + [BOB]:
            result, descriptors = self.connect_as(user, transport="socket").ask_for_rings()
            codes.append(result.code)
            for descriptor in descriptors:
                os.close(descriptor)
        self.assertEqual(codes, [None] * 3 + ["limit"] * 3 + [None])
        self.assert_serves(ALICE)

    def test_users_together_leave_some_of_the_limit_memory_to_administrators(self):
        self.start(memory="4MiB", user_memory="1GiB")
        _, port = self.throttled()
        clients = [self.connect_as(User(61010 + index)) for index in range(5)]
        accepted = [sum(not client.result(client.start_post(port, bytes(32 * KIB))).error for _ in range(40))
                    for client in clients]
        # The last gets only what a small client may hold, which here is 256 KiB.
        self.assertEqual((accepted[0] > 20, accepted[0] < 32, accepted[-1]), (True, True, 7), accepted)
        self.assert_serves()


@needs_root
class AtTheLimit(UserMemoryTest):
    def test_a_client_at_its_limit_can_read_reply_close_ports_and_leave(self):
        self.start()
        clients, caller = [self.connect_as(ALICE) for _ in range(3)], self.connect()
        alice, port = clients[0], clients[0].open()
        alice.request("throttle", on=True)
        call = caller.start_call(port, "queued before")
        caller.request("sync")
        ports = [self.hoard(client, lambda _, client=client: client.start_request("open", label="x" * 200))
                 for client in clients]
        self.assertLess(len(ports[-1]), len(ports[0]) // 16)  # it is small only up to a 32nd of user_memory
        delivery = alice.receive()
        self.assertEqual(delivery.message, "queued before")
        alice.reply(delivery, bytes(500 * KIB))
        self.assertEqual(len(caller.value(call)), 500 * KIB)
        for port in ports[0][:100 + len(ports[-1])]:
            alice.request("close", port=port)
        alice.open()
        self.assert_all_comes_back(caller, *clients)

    def test_a_frame_that_finds_no_room_is_refused_by_itself_whatever_its_kind(self):
        self.start(user_memory="5MiB")  # enough for rings
        alice, large = self.connect_as(ALICE), bytes(3 * MIB)
        alice.post("echo", None)
        alice.send(POST, 0, "echo", None, large)
        alice.send(CALL, 101, "echo", None, large)
        alice.send(REQUEST, 102, "open", {"label": large})
        alice.send(RESULT, 103, None, large)
        post, call, request = (alice.result(id) for id in (0, 101, 102))
        self.assertEqual((post.code, post.error["to"], post.value), ("limit", "echo", 2))
        self.assertEqual((call.code, call.error["delivered"], request.code), ("limit", False, "limit"))
        self.assertEqual(len(alice.call("echo", bytes(400 * KIB))), 400 * KIB)

    def test_while_one_client_hoards_another_of_its_user_completes_calls_and_the_log_names_the_hoarder(self):
        """Field case 22."""
        self.start()
        innocent, hoarder = self.connect_as(ALICE, "innocent"), self.connect_as(ALICE, "hoarder")
        _, port = self.throttled()
        self.hoard(hoarder, lambda _: hoarder.start_post(port, bytes(KIB)))
        for number in range(100):
            hoarder.start_post(port, bytes(KIB))
            self.assertEqual(innocent.call("echo", number), number)
        line = self.wait_for_log("hoarder", f"pid {hoarder.pid}", f"uid {ALICE.uid} holds")
        self.assertAlmostEqual(int(re.search(r"holds (\d+) bytes", line)[1]), USER_MEMORY // 2, delta=8 * KIB)
        self.assertNotIn("innocent", self.daemon.log)

    def test_when_the_users_share_is_full_the_log_names_its_largest_client_even_one_that_has_gone(self):
        self.start()
        _, port = self.throttled()
        for name, size in (("second", 700), ("largest", 900)):
            client = self.connect_as(ALICE, name)
            client.post(port, bytes(size * KIB))
            self.disconnect(client)
        with self.refused("limit", f"uid {ALICE.uid} is at the limit user_memory"):
            self.connect_as(ALICE, "innocent").post(port, bytes(600 * KIB))
        self.wait_for_log("largest", f"pid {client.pid}", f"uid {ALICE.uid} holds")


class SlowClients(AccessTest):
    def test_the_log_and_the_listing_tell_which_client_is_slow(self):
        """Field case 21."""
        self.start_with(mailbox_size="2MiB")
        (_, port), sender = self.holder("frozen"), self.connect("sender")
        sender.post(port, bytes(3 * MIB // 2))  # in one piece, so that nothing is added after the line
        line = self.wait_for_log("frozen", f"pid {os.getpid()}", f"uid {os.geteuid()}", "stopped reading")
        row, = self.rows("clients", name="frozen", pid=os.getpid(), uid=os.geteuid())
        self.assertGreater(row["queued_bytes"], MIB)
        self.assertIn(f" {row['queued_bytes']} bytes queued", line)
