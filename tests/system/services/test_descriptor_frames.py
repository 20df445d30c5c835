"""Descriptors through the raw protocol: where they may go, and that every path closes them."""

import contextlib
import os
import resource
import signal
import socket
import unittest
from pathlib import Path

import pytest

import wire
from descriptor_case import DESCRIPTORS, DescriptorTest, Fd, index_value, lingering_socket, write_and_close
from harness import ISOPORTD
from protocol_case import ECHO

pytestmark = pytest.mark.transport


class Passing(DescriptorTest):
    @pytest.mark.asan
    def test_posts_calls_replies_errors_and_parts_carry_descriptors(self):
        server, caller = self.server("files"), self.client()
        first, second = self.pipe(), self.pipe()
        caller.post("files", {"a": first.end, "rest": [1, bytes(100_000), second.end]})
        message = server.receive().message
        self.assertEqual(message["rest"][:2], [1, bytes(100_000)])
        write_and_close(message["a"], b"first")
        write_and_close(message["rest"][2], b"second")
        self.assertEqual([first.read_to_end(), second.read_to_end()], [b"first", b"second"])

        argument, part, reply, data = (self.pipe() for _ in range(4))
        id = caller.start_call("files", argument.end, stream=True)
        call = server.receive()
        write_and_close(call.message, b"x")
        server.send(wire.PART, call.call, [part.end])
        server.reply(call, reply.end)
        write_and_close(caller.next_part(id)[0], b"x")
        write_and_close(caller.value(id), b"x")
        id = caller.start_call("files", None)
        server.reply(server.receive(), None, {"message": "no", "data": {"log": data.end}})
        write_and_close(caller.result(id).error["data"]["log"], b"x")
        self.assert_closed(argument, part, reply, data, written=b"x")

    def test_a_client_may_send_descriptors_without_accepting_them(self):
        server, pipe = self.server("files"), self.pipe()
        self.client(descriptors=False).post("files", pipe.end)
        write_and_close(server.receive().message, b"x")
        self.assert_closed(pipe, written=b"x")

    def test_a_burst_keeps_each_descriptor_with_its_message(self):
        server, sender = self.server("files"), self.client()
        files = [Fd(os.memfd_create(str(index))) for index in range(3)]
        for number in range(300):
            sender.send(wire.POST, 0, "files", None, [number, files[number % 3]])
            sender.send(wire.POST, 0, "files", None, "plain")
        for number in range(300):
            got, file = server.receive().message
            self.assertEqual(got, number)
            self.assertTrue(os.path.sameopenfile(file.number, files[number % 3].number))
            os.close(file.number)
            self.assertEqual(server.receive().message, "plain")
        for file in files:
            os.close(file.number)
        self.wait_for_count(0)

    def test_a_part_costs_its_size_on_the_wire_and_more_for_each_descriptor(self):
        server, caller, pipe = self.server("files"), self.client(), self.pipe()
        id = caller.start_call("files", None, stream=True)
        call = server.receive()
        cost = wire.part_cost([index_value(0), index_value(1)]) + 2 * 8192
        for _ in range(40):
            server.send(wire.PART, call.call, [pipe.end, pipe.end])
        for _ in range(40):
            for end in caller.next_part(id):
                write_and_close(end)
        caller.send(wire.READ, id, 1 << 30)
        while not server.read_costs:
            server.read_frame()
        self.assertEqual(server.read_costs[call.call], 40 * cost)
        self.assert_closed(pipe)

    def test_parts_that_wait_for_their_reader_still_come_before_the_result(self):
        server, caller, pipe = self.server("files"), self.client(), self.pipe()
        id = caller.start_call("files", None, stream=True)
        call = server.receive()
        for number in range(100):
            server.send(wire.PART, call.call, [number, pipe.end])
        server.reply(call, "done")
        self.settle(server)
        self.assertEqual(caller.value(id), "done")
        self.assertEqual([number for number, _ in caller.parts[id]], list(range(100)))
        for _, end in caller.parts[id]:
            write_and_close(end)
        self.assert_closed(pipe)

    def test_an_interface_checks_the_type(self):
        server, caller, pipe = self.client(), self.client(), self.pipe()
        server.request("register", name="files", port=server.open(),
                       interface={"methods": {"take": {"params": {"file": "descriptor", "n": "integer?"}}}})
        with self.refused("invalid", "file", "descriptor"):
            caller.post("files", {"file": 3}, method="take")
        with self.refused("invalid", "descriptor", "integer"):
            caller.post("files", {"file": pipe.end, "n": pipe.end}, method="take")
        caller.post("files", {"file": pipe.end}, method="take")
        write_and_close(server.receive().message["file"], b"x")
        self.assert_closed(pipe, written=b"x")

    def test_traces_inspect_and_metrics_show_descriptors_and_keep_none(self):
        server, sender, pipe = self.server("files"), self.client(), self.pipe()
        trace = self.start_cli("trace", "--json")
        self.wait_until(lambda: sender.post("files", "ready?") or "ready?" in trace.stdout, "the trace")
        server.request("throttle", on=True)
        sender.post("files", [pipe.end, pipe.end])
        sender.post("files", [pipe.end, "x" * 5000])
        trace.wait_for_output('[{"$descriptor":0},{"$descriptor":1}]')
        trace.wait_for_output('[{"$descriptor":0},"xxx')
        self.assertIn('[{"$descriptor":0},{"$descriptor":1}]',
                      str(self.observer.request("inspect", id=server.hello["id"])))
        self.assertIn("\nisoport_descriptors 3\n", self.observer.request("metrics"))
        server.close()
        self.assert_closed(pipe)
        result = self.run_cli("post", "files", '{"$descriptor": 0}')
        self.assertIn("JSON can show and cannot send", result.stderr)


class Refusals(DescriptorTest):
    def test_only_those_who_accept_descriptors_get_them(self):
        sender, pipe = self.client(), self.pipe()
        plain = self.server("plain", descriptors=False)
        self.member("mixed"), self.member("mixed", descriptors=False)
        plain.request("register", name="news", port=plain.open(), kind="topic")
        sender.request("queue_create", name="jobs")
        for to, options, words in [
            ("plain", {}, "does not accept descriptors"), ("mixed", {}, "a client that serves"),
            ("news", {}, "a topic"), ("other", {"publish": True}, "a topic"),
            ("other", {"optional": True}, "a topic"), ("other", {"retain": True}, "cannot be stored"),
            ("jobs", {}, "a queue"),
        ]:
            with self.subTest(to=to, options=options), self.refused("invalid", "descriptor", words):
                sender.post(to, [pipe.end], **options)
        with self.refused("invalid", "does not accept") as error:
            sender.call("plain", pipe.end)
        self.assertIs(error["delivered"], False)
        with self.refused("invalid", "descriptor"):
            sender.request("enqueue", name="jobs", message=pipe.end)
        with self.refused("not_found"):
            sender.post("absent", pipe.end)
        with self.refused("invalid", "colour"):
            sender.post("plain", pipe.end, colour=1)
        self.assert_closed(pipe)
        self.assertEqual(self.drain(plain), [])

    def test_a_caller_that_does_not_accept_them_gets_an_error(self):
        server, caller, pipe = self.server("files"), self.client(descriptors=False), self.pipe()
        id = caller.start_call("files", None)
        server.reply(server.receive(), pipe.end)
        with self.refused("invalid", "the reply holds a descriptor", "does not accept"):
            caller.value(id)
        id = caller.start_call("files", None)
        server.reply(server.receive(), None, {"message": "see the log", "data": pipe.end})
        with self.refused("invalid", "does not accept", "see the log"):
            caller.value(id)
        id = caller.start_call("files", None, stream=True)
        server.send(wire.PART, server.receive().call, pipe.end)
        with self.refused("invalid", "the part holds a descriptor"):
            caller.value(id)
        self.assert_closed(pipe)

    def test_a_job_cannot_end_with_a_descriptor(self):
        caller, pipe = self.client(), self.pipe()
        caller.request("queue_create", name="jobs", attempts=1)
        worker = self.member("jobs")
        id = caller.start_request("enqueue", name="jobs", message=1, wait=True)
        worker.reply(worker.receive(), pipe.end)
        job = caller.value(id)
        self.assertEqual(job["state"], "failed")
        self.assertIn("descriptor", str(job["error"]))
        self.assert_closed(pipe)

    def test_a_member_that_joins_later_refuses_what_waits(self):
        sender, busy, pipe = self.client(), self.client(), self.pipe()
        busy.request("register", name="pool", port=busy.open(), kind="pool", concurrency=1)
        sender.start_call("pool", "keeps it busy", timeout_ms=-1)
        id = sender.start_call("pool", pipe.end, timeout_ms=-1)
        sender.post("pool", [1, pipe.end], bounce=sender.open())
        plain = self.member("pool", descriptors=False)
        with self.refused("invalid", "does not accept descriptors") as error:
            sender.value(id)
        self.assertIs(error["delivered"], False)
        bounce = sender.receive().message
        self.assertEqual((bounce["reason"], bounce["message"]), ("invalid", [1, None]))
        self.assertEqual(self.drain(plain), [])
        self.assert_closed(pipe)

    def test_a_bad_value_costs_only_its_frame(self):
        server, sender, pipe = self.server("files"), self.client(), self.pipe()
        long_form = wire.Raw(b"\xc7\x08\x62" + bytes(8))
        daemons_form = wire.Raw(b"\xd6\x62" + bytes(4))
        for message, words in [(index_value(1), "its batch has only 1"), ([index_value(0)] * 2, "twice"),
                               (long_form, "reserved"), (daemons_form, "reserved")]:
            sender.announce([pipe.end.number])
            with self.refused("invalid", words):
                sender.post("files", message)
        with self.refused("invalid", "without its file"):
            sender.post("files", index_value(0))
        sender.send(DESCRIPTORS, 0)
        with self.refused("limit", "the kernel would not pass"):
            sender.post("files", index_value(0))
        with self.refused("too_large", "at most 64"):
            sender.post("files", [pipe.end] * 65)
        sender.announce([pipe.end.number])
        sender.post("files", "names none")
        sender.post("files", [pipe.end] * 64)
        self.assertEqual(server.receive().message, "names none")
        for end in server.receive().message:
            write_and_close(end, b"x")
        self.assert_closed(pipe, written=b"x" * 64)

    def test_a_sender_that_is_out_of_step_is_disconnected(self):
        pipe = self.pipe()
        for words, misbehave in [
            ("and 0 came with it", lambda client: client.send(DESCRIPTORS, 1)),
            ("announces 2", lambda client: client.announce([pipe.end.number], count=2)),
            ("must not follow", lambda client: client.write(2 * wire.frame(DESCRIPTORS, 0))),
            ("is [14, count]", lambda client: client.send(DESCRIPTORS, 1, 1)),
        ]:
            misbehave(client := self.client())
            self.assert_fatal(client, "invalid", words)
        self.assert_closed(pipe)

    def test_descriptors_without_a_frame_last_only_as_long_as_the_connection(self):
        client, pipe = self.client(), self.pipe()
        socket.send_fds(client.socket, [wire.frame(wire.REQUEST, 99, "sync", None)], [pipe.end.number])
        self.wait_for_count(1)
        client.close()
        self.assert_closed(pipe)


class Closing(DescriptorTest):
    @pytest.mark.asan
    def test_a_call_that_ends_in_a_mailbox_closes_them_at_once(self):
        server, caller = self.server("stuck"), self.client()
        server.request("throttle", on=True)
        timed, cancelled, orphaned = self.pipe(), self.pipe(), self.pipe()
        with self.refused("timeout"):
            caller.call("stuck", timed.end, timeout_ms=1)
        self.assert_closed(timed)
        id = caller.start_call("stuck", cancelled.end, timeout_ms=-1)
        self.wait_for_count(1)
        caller.send(wire.CANCEL, id)
        self.assert_closed(cancelled)
        caller.start_call("stuck", orphaned.end, timeout_ms=-1)
        self.wait_for_count(1)
        caller.close()
        self.assert_closed(orphaned)
        self.assertEqual(self.drain(server), [])

    def test_a_send_that_finds_no_room_closes_them(self):
        self.start_daemon(mailbox_size="8KiB")
        server, sender, pipe = self.server("full"), self.client(), self.pipe()
        server.request("throttle", on=True)
        self.fill(sender, "full")
        for timeout in 0, 1:
            with self.refused("full"):
                sender.post("full", pipe.end, timeout_ms=timeout)
        self.assert_closed(pipe)

    def test_a_frame_that_is_refused_unread_closes_them(self):
        self.start_daemon(memory="2MiB")
        server, sender, pipe = self.server("files"), self.client(), self.pipe()
        with self.refused("limit"):
            sender.post("files", [pipe.end, bytes(6 << 20)])
        self.assert_closed(pipe)
        sender.post("files", 1)
        self.assertEqual(server.receive().message, 1)

    def test_a_dead_letter_closes_them_and_bounces_without_them(self):
        server, sender = self.server("files", reports=True), self.client()
        delivered, queued = self.pipe(), self.pipe()
        bounce = sender.open()
        sender.post("files", ["delivered", delivered.end], bounce=bounce)
        write_and_close(server.receive().message[1])
        self.assert_closed(delivered)  # although the post is not finished
        server.request("throttle", on=True)
        sender.post("files", ["queued", queued.end], bounce=bounce)
        self.assertTrue(queued.is_held())
        server.close()
        self.assertCountEqual([sender.receive().message["message"] for _ in range(2)],
                              [["delivered", None], ["queued", None]])
        self.assert_closed(queued)

    def test_replies_and_parts_that_nobody_takes_close_them(self):
        server, caller, pipe = self.server("files"), self.client(), self.pipe()
        caller.start_call("files", None, stream=True)
        call = server.receive()
        for _ in range(100):  # more than the daemon passes to a client that does not read
            server.send(wire.PART, call.call, pipe.end)
        self.settle(server)
        caller.close()
        server.wait_for_cancel(call)
        server.send(wire.PART, call.call, pipe.end)
        server.reply(call, pipe.end)
        self.assert_closed(pipe)

    @pytest.mark.asan
    def test_a_pool_keeps_them_until_its_member_has_finished(self):
        first, sender = self.member("pool", reports=True), self.client()
        posted, called = self.pipe(), self.pipe()
        sender.post("pool", posted.end)
        id = sender.start_call("pool", called.end, timeout_ms=-1)
        for _ in range(2):
            write_and_close(first.receive().message)
        second = self.member("pool", reports=True)
        first.send(wire.RETURN, 0, 0)
        post, call = second.receive(), second.receive()
        write_and_close(post.message, b"x")
        write_and_close(call.message, b"x")
        self.assertEqual(self.status()["descriptors"], 2)
        second.send(wire.FINISHED, 1, 1)
        sender.send(wire.CANCEL, id)
        self.assert_closed(posted, called, written=b"x")

    def test_a_pools_call_that_is_cancelled_while_it_is_written_closes_them(self):
        member, sender, pipe = self.member("pool", reports=True), self.client(), self.pipe()
        id = sender.start_call("pool", [pipe.end, bytes(4 << 20)], timeout_ms=-1)
        member.wait_for_input()
        sender.send(wire.CANCEL, id)
        self.assertEqual(sender.result(id).code, "closed")
        call = member.receive()
        write_and_close(call.message[0])
        member.wait_for_cancel(call)
        self.assert_closed(pipe)


class Limits(DescriptorTest):
    def start_with_open_files(self, count, *wrapper):
        self.leave_descriptors_to_the_daemon()
        self.launch_daemon(*wrapper, ISOPORTD, "--socket", self.socket_path,
                           preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count)))

    def test_a_user_has_a_quota(self):
        self.start_daemon(user_descriptors=3)
        server, pipe = self.server("files"), self.pipe()
        server.request("throttle", on=True)
        self.client().post("files", [pipe.end] * 2)
        sender = self.client()
        with self.refused("limit", "user_descriptors (3)", f"uid {os.getuid()}"):
            sender.post("files", [pipe.end] * 2)
        self.wait_for_count(2)
        sender.post("files", pipe.end)
        server.close()
        self.assert_closed(pipe)

    def test_a_user_gets_an_eighth_of_the_limit_on_open_files(self):
        self.start_with_open_files(128)
        server, sender, pipe = self.server("files"), self.client(), self.pipe()
        server.request("throttle", on=True)
        sender.post("files", [pipe.end] * 16)
        with self.refused("limit", "limit on open files (16)"):
            sender.post("files", pipe.end)

    def test_a_batch_that_the_daemon_has_no_room_for_fails_only_its_frame(self):
        self.start_with_open_files(64)
        sender, pipe = self.client(), self.pipe()
        self.spawn(sender, ECHO)
        self.status()
        with self.refused("limit", "could not receive the descriptors"):
            sender.post("echo", [pipe.end] * 60)
        self.wait_for_count(0)
        sender.post("echo", pipe.end)
        self.assert_closed(pipe)

    def test_a_receiver_that_does_not_read_has_few_in_its_socket(self):
        server, sender, pipe = self.server("files"), self.client(), self.pipe()
        for _ in range(10):
            sender.post("files", [pipe.end] * 16)
        # The memfd of the rings may count as one of the 64, which then leaves room for only three batches.
        expected = [160 - 64, 160 - 48] if server.rings else [160 - 64]
        self.wait_until(lambda: self.status()["descriptors"] in expected, "the rest to wait in the daemon")
        for _ in range(10):
            for end in server.receive().message:
                write_and_close(end)
        self.assert_closed(pipe)

    @unittest.skipUnless(os.getuid() == 0, "only for root does this leave other tests alone")
    def test_a_batch_that_the_kernel_refuses_is_announced_as_lost(self):
        # The kernel's limit is on the descriptors in sockets of the daemon's user, whoever sent them.
        self.start_with_open_files(4096, "setpriv", "--bounding-set=-sys_admin,-sys_resource")
        server, sender, pipe = self.server("files"), self.client(), self.pipe()
        left, right = socket.socketpair()
        with left, right:
            for _ in range(17):
                socket.send_fds(left, [b"x"], [pipe.reader] * 250)
            sender.post("files", pipe.end)
            self.assertEqual((server.receive().message, server.lost_batches), (index_value(0), 1))
        self.daemon.wait_for_output("the kernel would not pass descriptors")
        self.assert_closed(pipe)


class BlockingCloses(DescriptorTest):
    workers = 1

    def setUp(self):
        super().setUp()
        self.peers = self.enterContext(contextlib.ExitStack())

    @contextlib.contextmanager
    def frozen(self):
        """Freezes the daemon, so that the test's own copy of a socket is not the last to be closed."""
        self.daemon.send_signal(signal.SIGSTOP)
        self.wait_until(lambda: all(stat.read_text().rpartition(")")[2].split()[0] == "T"
                                    for stat in Path(f"/proc/{self.daemon.pid}/task").glob("*/stat")))
        try:
            yield
        finally:
            self.daemon.send_signal(signal.SIGCONT)

    def post_lingering(self, sender, count=1):
        with self.frozen(), contextlib.ExitStack() as sockets:
            lingering = [sockets.enter_context(lingering_socket(self.peers)) for _ in range(count)]
            return sender.start_post("absent", [Fd(each.fileno()) for each in lingering])

    def assert_all_is_served(self):
        server, pipe = self.server("files"), self.pipe()
        self.client().post("files", pipe.end)
        write_and_close(server.receive().message, b"x")
        self.assertEqual(pipe.read_to_end(), b"x")
        self.assertEqual(self.lua_lines("print(1)"), ["1"])

    @pytest.mark.tsan
    def test_a_close_that_blocks_holds_up_nobody_and_stays_charged(self):
        self.start_daemon(user_descriptors=2)
        sender = self.client()
        self.assertEqual(sender.result(self.post_lingering(sender)).code, "not_found")
        self.assert_all_is_served()
        self.wait_for_count(1)
        with self.refused("limit", "user_descriptors"):
            sender.post("files", [self.pipe().end] * 2)
        self.peers.close()
        self.wait_for_count(0)

    def test_more_such_closes_than_threads_hold_up_no_other_close(self):
        sender = self.client()
        for id in [self.post_lingering(sender, 50) for _ in range(3)]:
            self.assertEqual(sender.result(id).code, "not_found")
        self.assert_all_is_served()
        self.wait_until(lambda: self.status()["descriptors"] <= 8)

    def test_one_that_is_unread_in_a_connection_holds_up_nobody(self):
        sender = self.connect(transport="socket")
        with self.frozen(), lingering_socket(self.peers) as lingering:
            sender.socket.setblocking(False)  # or Python would wait for the socket to be nearly empty
            sender.write(wire.with_length(b"\xc1") + bytes(100_000))  # fatal, and more than one read takes
            socket.send_fds(sender.socket, [b"x"], [lingering.fileno()])
        sender.socket.settimeout(wire.DEADLINE)
        self.assert_fatal(sender, "invalid")
        self.assert_all_is_served()
        self.wait_for_count(1)
        self.peers.close()
        self.wait_for_count(0)

    def test_it_does_not_hold_up_the_stop(self):
        sender = self.client()
        sender.result(self.post_lingering(sender))
        self.wait_for_count(1)
        self.assertEqual(self.daemon.stop(), 0)
