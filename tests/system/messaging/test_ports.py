"""Ports: who may use them, order, closing, watching, and what becomes of undelivered posts."""

import socket

import pytest

import wire
from protocol_case import ECHO, KIB, NEVER, ProtocolTest
from wire import POST, port_value

pytestmark = [pytest.mark.asan, pytest.mark.transport]

UNUSED_PORT = 12345


class Ports(ProtocolTest):
    def test_port_ids_are_random_and_fit_a_double(self):
        client = self.connect()
        ports = [client.value(id) for id in [client.start_request("open") for _ in range(500)]]
        self.assertEqual(len(set(ports)), 500)
        self.assertTrue(all(1 <= port < 2**53 for port in ports))
        for bit in range(53):
            self.assertTrue(150 < sum(port >> bit & 1 for port in ports) < 350, f"bit {bit} is biased")
        self.daemon.stop()
        self.start_daemon()
        self.assertNotIn(self.connect().open(), ports)

    def test_a_post_to_no_port_is_closed_and_to_no_name_not_found(self):
        client = self.connect()
        for to, code in ((UNUSED_PORT, "closed"), (2**64 - 1, "closed"), ("nobody", "not_found")):
            with self.refused(code, str(to)) as error:
                client.post(to, 1)
            self.assertEqual(error["to"], to)

    def test_an_optional_post_succeeds_whether_or_not_the_name_is_held(self):
        client, _ = self.holder("present")
        client.post("absent", 1, optional=True)
        client.post("present", 2, optional=True)
        self.assertEqual(self.drain(client), [2])

    def test_an_optional_post_succeeds_if_the_name_goes_while_it_waits_for_room(self):
        self.start_daemon(mailbox_size="4KiB", send_timeout=NEVER)
        (holder, port), client = self.throttled("going"), self.connect()
        self.fill(client, port)
        optional, by_id, plain = (client.start_post(to, None, optional=optional)
                                  for to, optional in (("going", True), (port, True), ("going", False)))
        self.assert_pending(client, optional, by_id, plain)
        holder.request("close", port=port)
        self.assertEqual([client.result(id).code for id in (optional, by_id, plain)],
                         [None, "closed", "closed"])

    def test_each_senders_messages_arrive_in_order_and_once_across_ports(self):
        self.start_daemon(mailbox_size="64KiB", send_timeout=NEVER)
        receiver, port = self.holder("first")
        targets = ["first", port, receiver.open()]
        senders = [self.connect() for _ in range(4)]
        for start in range(0, 2000, 200):
            for sender in senders:
                sender.write(b"".join(wire.frame(POST, 0, targets[n % 3], None, n)
                                      for n in range(start, start + 200)))
        seen = {sender.hello["id"]: [] for sender in senders}
        for _ in range(8000):
            delivery = receiver.receive()
            seen[delivery.sender[0]].append(delivery.message)
        self.assertTrue(all(numbers == list(range(2000)) for numbers in seen.values()))
        self.assertEqual(self.drain(receiver), [])

    def test_a_port_param_takes_an_id_or_a_port_value(self):
        client = self.connect()
        for form in (int, port_value):
            port = client.open()
            self.assertIsNone(client.request("close", port=form(port)))
            with self.refused("closed"):
                client.post(port, 1)

    def test_no_delivery_follows_close(self):
        (receiver, port), sender = self.throttled(), self.connect()
        other = receiver.open()
        sender.post(port, "dropped")
        sender.post(other, "kept")
        receiver.request("close", port=port)
        self.assertEqual(self.drain(receiver), ["kept"])

    def test_no_delivery_follows_close_in_the_middle_of_a_stream(self):
        receiver, sender = self.connect(), self.connect()
        for _ in range(30):
            port = receiver.open()
            sender.write(wire.frame(POST, 0, port, None, 1) * 300)
            receiver.request("close", port=port)
            receiver.deliveries.clear()
            sender.request("sync")
            self.assertEqual(self.drain(receiver), [])

    def test_anothers_port_is_denied_wherever_ones_own_is_required(self):
        (owner, theirs), (client, mine) = self.holder(), self.holder()
        handle = self.spawn(client, ECHO)
        attempts = {
            "close": lambda: client.request("close", port=theirs),
            "register": lambda: client.request("register", name="stolen", port=theirs),
            "bounce": lambda: client.post(mine, 1, bounce=theirs),
            "watch": lambda: client.request("watch", port=mine, listener=theirs),
            "unwatch": lambda: client.request("unwatch", port=mine, listener=theirs),
        }
        for key in ("on_exit", "on_error", "console"):
            attempts[key] = lambda key=key: self.spawn(client, "", **{key: theirs})
        for method in ("ping", "add_exit_listener", "remove_exit_listener", "add_error_listener",
                       "remove_error_listener"):
            attempts[method] = lambda method=method: self.control(client, method, handle, listener=theirs)
        for what, attempt in attempts.items():
            with self.subTest(what), self.refused("denied"):
                attempt()
        client.post(theirs, "still open")
        self.assertEqual(self.drain(owner), ["still open"])


class Disconnecting(ProtocolTest):
    def test_ports_close_when_a_client_shuts_down_its_sending_side(self):
        (client, port), (watcher, listener) = self.holder(), self.holder()
        watcher.request("watch", port=port, listener=listener)
        client.socket.shutdown(socket.SHUT_WR)
        self.assertEqual(watcher.receive().message, {"closed": port_value(port), "reason": "disconnected"})

    def test_what_a_client_posted_before_it_left_is_delivered(self):
        (receiver, port), sender = self.holder(), self.connect()
        # It leaves with its results unread, so the daemon's writes fail while there is still input.
        sender.write(b"".join(wire.frame(POST, n + 1, port, None, n) for n in range(5000)))
        sender.close()
        self.assertEqual([receiver.receive().message for _ in range(5000)], list(range(5000)))

    def test_posts_that_waited_for_room_outlive_their_sender(self):
        self.start_daemon(mailbox_size="64KiB", send_timeout=NEVER)
        (receiver, port), (sender, own) = self.throttled(), self.holder()
        watcher, listener = self.holder()
        watcher.request("watch", port=own, listener=listener)
        filled = self.fill(sender, port)
        for number in range(5):
            sender.send(POST, 0, port, None, number)
        sender.close()
        self.assertEqual(watcher.receive().message["closed"], port_value(own))
        receiver.request("throttle", on=False)
        self.assertEqual([receiver.receive().message for _ in range(filled + 5)][filled:], list(range(5)))

    def test_a_frame_cut_off_by_a_disconnect_is_not_delivered(self):
        (receiver, port), sender = self.holder(), self.connect()
        sender.write(wire.frame(POST, 0, port, None, "whole") + wire.frame(POST, 0, port, None, "cut")[:-1])
        self.disconnect(sender)
        self.assertEqual(self.drain(receiver), ["whole"])


class Watching(ProtocolTest):
    def test_each_listener_hears_of_a_close_once_and_from_the_daemon(self):
        owner, port = self.holder()
        watchers = [self.holder() for _ in range(3)]
        for watcher, listener in watchers:
            self.assertIsNone(watcher.request("watch", port=port, listener=listener))
        owner.request("close", port=port)
        self.disconnect(owner)
        for watcher, listener in watchers:
            notice = watcher.receive()
            self.assertEqual((notice.port, notice.call, notice.sender[0], notice.message),
                             (listener, 0, 0, {"closed": port_value(port), "reason": "closed"}))
            self.assertEqual(self.drain(watcher), [])

    def test_watching_a_closed_port_gives_the_notice_at_once(self):
        watcher, listener = self.holder()
        watcher.request("watch", port=UNUSED_PORT, listener=listener)
        self.assertEqual(self.drain(watcher), [{"closed": port_value(UNUSED_PORT), "reason": "closed"}])

    def test_unwatch_ends_only_that_listeners_watch(self):
        (owner, port), (watcher, dropped) = self.holder(), self.holder()
        kept = watcher.open()
        for listener in (dropped, kept):
            watcher.request("watch", port=port, listener=listener)
        self.assertIsNone(watcher.request("unwatch", port=port, listener=dropped))
        owner.request("close", port=port)
        self.assertEqual(watcher.receive().port, kept)
        self.assertEqual(self.drain(watcher), [])

    def test_a_watch_that_races_with_the_close_still_fires_once(self):
        owner, (watcher, listener) = self.connect(), self.holder()
        ports = [owner.value(id) for id in [owner.start_request("open") for _ in range(500)]]
        for port in ports:
            owner.start_request("close", port=port)
            watcher.start_request("watch", port=port, listener=listener)
        self.assertCountEqual([wire.number_of(watcher.receive().message["closed"]) for _ in ports], ports)
        self.assertEqual(self.drain(watcher), [])

    def test_the_notice_comes_after_the_owners_last_post(self):
        (owner, port), (watcher, listener) = self.throttled(), self.throttled()
        watcher.request("watch", port=port, listener=listener)
        owner.post(listener, "last words")
        owner.request("close", port=port)
        self.assertEqual(self.drain(watcher),
                         ["last words", {"closed": port_value(port), "reason": "closed"}])

    def test_the_reason_says_how_the_owning_isolate_ended(self):
        client, listener = self.holder()
        endings = {"exited": lambda handle: client.post("mortal", "exit"),
                   "failed": lambda handle: client.post("mortal", "raise"),
                   "killed": lambda handle: self.control(client, "kill", handle),
                   "stopped": lambda handle: self.control(client, "stop", handle)}
        for reason, end in endings.items():
            handle = self.spawn(client, """
                local iso = require "isoport"
                iso.register("mortal", iso.port(function(how)
                  if how == "exit" then iso.exit() else error("as asked") end
                end, {errors_are_fatal = true}))
            """)
            ports = [port_value(client.request("lookup", name="mortal")), handle["control_port"]]
            for port in ports:
                client.request("watch", port=port, listener=listener)
            end(handle)
            self.assertCountEqual([client.receive().message for _ in ports],
                                  [{"closed": port, "reason": reason} for port in ports])


class DeadLetters(ProtocolTest):
    limits = {"mailbox_size": "64KiB"}

    def test_posts_whose_port_closes_first_are_counted(self):
        (receiver, port), sender = self.throttled(), self.connect()
        for number in range(3):
            sender.post(port, number)
        self.assertEqual(self.status()["dead_letters"], 0)
        receiver.request("close", port=port)
        self.wait_until(lambda: self.status()["dead_letters"] == 3, "three dead letters")

    def test_posts_bounce_in_order_when_their_port_closes_or_its_owner_leaves(self):
        sender, bounce = self.holder()
        for end in (lambda: receiver.request("close", port=port), lambda: receiver.close()):
            receiver, port = self.throttled()
            for number in range(3):
                sender.post(port, [number], bounce=bounce)
            end()
            for number in range(3):
                notice = sender.receive()
                self.assertEqual((notice.port, notice.sender[0]), (bounce, 0))
                self.assertEqual(notice.message, {"to": port_value(port), "reason": "closed",
                                                  "delivered": False, "message": [number]})
        self.assertEqual(self.status()["dead_letters"], 6)

    def test_the_backlog_of_a_killed_isolate_bounces(self):
        sender, bounce = self.holder()
        handle = self.spawn(sender, ECHO)
        self.control(sender, "pause", handle)
        sender.post("echo", "unread", bounce=bounce)
        self.control(sender, "kill", handle, priority="immediate")
        self.assertEqual(sender.receive().message["message"], "unread")

    def test_a_post_that_was_handed_over_or_refused_does_not_bounce(self):
        (receiver, port), (sender, bounce) = self.holder(), self.holder()
        sender.post(port, "seen", bounce=bounce)
        receiver.receive()
        receiver.request("close", port=port)
        with self.refused("closed"):
            sender.post(port, "refused", bounce=bounce)
        self.assertEqual(self.drain(sender), [])
        self.assertEqual(self.status()["dead_letters"], 0)

    def test_a_bounce_to_a_full_mailbox_comes_without_the_message(self):
        (receiver, port), (sender, bounce) = self.throttled(), self.throttled()
        sender.post(port, bytes(8 * KIB), bounce=bounce)
        filled = self.fill(receiver, bounce)
        receiver.request("close", port=port)
        self.wait_until(lambda: self.status()["dead_letters"] == 1, "the dead letter")
        messages = self.drain(sender)
        self.assertEqual(len(messages), filled + 1)
        self.assertIn({"to": port_value(port), "reason": "closed", "delivered": False}, messages)

    def test_a_bounce_port_that_has_gone_does_no_harm(self):
        (receiver, port), (sender, bounce) = self.throttled(), self.holder()
        sender.post(port, 1, bounce=bounce)
        self.disconnect(sender)
        receiver.request("close", port=port)
        self.wait_until(lambda: self.status()["dead_letters"] >= 1, "the dead letter")
