"""Descriptors between users, and between nodes."""

import pytest

import wire
from access_case import ALICE, BOB, STRANGER, AccessTest, Guest, needs_root, rule
from cluster_case import ClusterTest
from descriptor_case import DescriptorClient, DescriptorTest, write_and_close


class DescriptorGuest(Guest, DescriptorClient):
    pass


@needs_root
class Users(AccessTest, DescriptorTest):
    def guest(self, user):
        client = DescriptorGuest(user, self.socket_path, descriptors=True)
        self.addCleanup(client.close)
        return client

    def test_each_user_has_a_quota_and_the_daemon_has_a_bound(self):
        self.leave_descriptors_to_the_daemon()
        self.start_with(*(rule(user, send=["files"]) for user in (ALICE, BOB, STRANGER)),
                        wrapper=("prlimit", "--nofile=160"))
        server, pipe = self.server("files"), self.pipe()
        server.request("throttle", on=True)
        alice, bob, stranger = map(self.guest, (ALICE, BOB, STRANGER))
        with self.refused("denied"):
            alice.post("secrets", pipe.end)
        self.wait_for_count(0)
        alice.post("files", [pipe.end] * 20)
        with self.refused("limit", f"uid {ALICE.uid}", "(20)"):
            alice.post("files", pipe.end)
        self.wait_for_count(20)
        bob.post("files", [pipe.end] * 20)
        with self.refused("limit", "a quarter of its limit on open files (160)"):
            stranger.post("files", pipe.end)

        self.disconnect(alice)
        self.wait_for_count(40)
        with self.refused("limit", f"uid {ALICE.uid}"):
            self.guest(ALICE).post("files", pipe.end)
        for message in self.drain(server):
            for end in message:
                write_and_close(end, b"x")
        self.assert_closed(pipe, written=b"x" * 40)

    @pytest.mark.asan
    def test_a_caller_that_does_not_read_uses_up_its_own_quota_and_not_the_services(self):
        self.start_with(rule(ALICE, send=["files"]), rule(BOB, send=["files"]), user_descriptors=128)
        server, pipe, alice, bob = self.server("files"), self.pipe(), self.guest(ALICE), self.guest(BOB)
        ids = [alice.start_call("files", None, stream=True, timeout_ms=-1) for _ in range(5)]
        calls = [server.receive() for _ in ids]
        batch = [pipe.end] * 64
        server.reply(calls[0], batch)  # this one goes into her socket
        self.settle(server)
        self.wait_for_count(0)
        server.reply(calls[1], batch)
        server.send(wire.PART, calls[2].call, batch)
        server.reply(calls[3], pipe.end)
        server.send(wire.PART, calls[4].call, pipe.end)
        self.settle(server)
        self.wait_for_count(128)

        id = bob.start_call("files", None)
        server.reply(server.receive(), pipe.end)
        write_and_close(bob.value(id))
        for id, code in (ids[3], "limit"), (ids[4], "failed"):
            with self.refused(code, f"uid {ALICE.uid}", "user_descriptors"):
                alice.value(id)
        for end in alice.value(ids[0]) + alice.value(ids[1]) + alice.next_part(ids[2]):
            write_and_close(end)
        self.assert_closed(pipe)


class Nodes(ClusterTest):
    def test_no_descriptor_goes_to_another_node(self):
        a, b = self.start_two()
        near, far = DescriptorClient(a.path, descriptors=True), b.serving("far")
        self.addCleanup(near.close)
        near.open("near")
        pipe = DescriptorTest.pipe(self)
        with self.refused("invalid", "another node"):
            near.post("far@b", pipe.end)
        id = far.start_call("near@a", None)
        near.reply(near.receive(), pipe.end)
        with self.refused("invalid", "another node"):
            far.value(id)
        self.assertEqual(pipe.read_to_end(), b"")
