"""When an allocation fails under an interface, a stream, a cancellation or a descriptor, the client gets an
error or the right result. No part is lost in silence, and no descriptor stays open."""

import os
from typing import Any

import pytest

import wire
from descriptor_case import DescriptorClient, Fd
from test_failing_daemon import TEXT, Serving
from wire import FOREVER

pytestmark = [pytest.mark.asan, pytest.mark.transport]

INTERFACE = {"description": TEXT,
             "methods": {"count": {"params": {"file": "descriptor", "to": "integer?"}, "streams": True}}}

SCRIPT = """
local iso = require "isoport"
local params = { file = "descriptor", to = "integer" }
local function count(p)
  for index = 1, p.to do iso.emit { index, p.file } end
  return p.file
end
local function relay(p)
  local stream <close> = iso.stream("source", "count", p)
  for part in stream do iso.emit(part) end
  return stream:result()
end
iso.serve("source", { methods = { count = { params = params, streams = true, handler = count } } })
iso.serve("relay", { methods = { count = { params = params, streams = true, handler = relay } } })
"""


class Services(Serving):
    def setUp(self) -> None:
        super().setUp()
        self.file = Fd(os.memfd_create("sent"))
        self.addCleanup(os.close, self.file.number)

    def client(self, transport: str = wire.TRANSPORT) -> DescriptorClient:
        self.clients.append(DescriptorClient(self.socket_path, transport=transport, descriptors=True))
        return self.clients[-1]

    def holdings(self) -> dict[str, int]:
        return {**super().holdings(), "passed descriptors": self.status()["descriptors"]}

    def assert_is_the_file(self, file: Fd) -> None:
        if not isinstance(file, Fd) and self.clients[-1].lost_batches:
            raise wire.Refused({"code": "limit", "message": "the daemon has said that a batch is lost"})
        self.assertTrue(os.path.sameopenfile(file.number, self.file.number))
        os.close(file.number)

    def start_count(self, client: wire.Client, to: Any, count: int) -> int:
        return client.start_call(to, {"file": self.file, "to": count}, method="count", stream=True,
                                 timeout_ms=FOREVER)

    def read_parts(self, client: wire.Client, call: int, indexes: range) -> None:
        for index in indexes:
            while not client.parts[call] and call not in client.results:
                client.read_frame()
            if not client.parts[call]:
                self.fail(f"the part {index} is missing before {client.value(call)}")
            number, file = client.next_part(call)
            self.assertEqual(number, index)
            self.assert_is_the_file(file)

    def receive_call(self, client: wire.Client, call: int) -> wire.Delivery:
        """The client serves itself, so that it sees a refusal while it waits."""
        while not client.deliveries:
            if call in client.results:
                self.fail(f"nobody gave the reply {client.value(call)}")
            client.read_frame()
        self.assert_is_the_file(client.deliveries[0].message["file"])
        return client.receive()

    def assert_ends(self, client: wire.Client, call: int, code: str, text: str) -> None:
        error = client.result(call).error
        if error["code"] != code or text not in error["message"]:
            raise wire.Refused(error)

    def test_registering_and_describing_an_interface(self) -> None:
        def path(client: wire.Client, _: None) -> None:
            for name, kind in ("single", "single"), ("pool", "pool"):
                client.request("register", name=name, port=client.open(), kind=kind, interface=INTERFACE)
                self.assertEqual(client.request("describe", name=name), INTERFACE)
                self.assert_ends(client, client.start_call(name, {}, method="cont"), "invalid", '"count"')
        self.check(path)

    def test_a_descriptor_is_closed_although_no_thread_can_start(self) -> None:
        holder, sender = self.client(), self.client()
        holder.request("throttle", on=True)
        port, before = holder.open(), self.holdings()
        sender.post(port, self.file)
        with self.plan.failing(0, 1 << 30):
            holder.start_request("close", port=port)
            self.wait_until(lambda: len(os.listdir(f"/proc/{self.daemon.pid}/fd")) <= before["descriptors"])

    def test_a_stream_with_descriptors_through_a_pool_and_one_that_is_cancelled(self) -> None:
        def prepare(client: wire.Client) -> None:
            client.request("register", name="pool", port=client.open(), kind="pool", concurrency=1,
                           interface=INTERFACE)

        def path(client: wire.Client, _: None) -> None:
            whole = self.start_count(client, "pool", 2)
            delivery = self.receive_call(client, whole)
            client.request("caller", call=delivery.call)
            waiting = self.start_count(client, "pool", 0)
            client.send(wire.CANCEL, waiting)
            self.assert_ends(client, waiting, "closed", "cancel")
            for index in 1, 2:
                client.send(wire.PART, delivery.call, [index, self.file])
            client.reply(delivery, self.file)
            self.read_parts(client, whole, range(1, 3))
            self.assert_is_the_file(client.value(whole))

            running = self.start_count(client, "pool", 1)
            delivery = self.receive_call(client, running)
            client.send(wire.PART, delivery.call, [1, self.file])
            self.read_parts(client, running, range(1, 2))
            client.send(wire.READ, running, wire.STREAM_WINDOW)
            client.send(wire.CANCEL, running)
            client.wait_for_cancel(delivery)
            client.reply(delivery, self.file)
            self.assert_ends(client, running, "closed", "cancel")
        self.check(path, prepare)

    def test_an_isolate_relays_a_stream_with_descriptors_and_one_that_is_cancelled(self) -> None:
        script = self.write_file("etc/relay.lua", SCRIPT)

        def path(client: wire.Client, _: object) -> None:
            whole = self.start_count(client, "relay", 3)
            self.read_parts(client, whole, range(1, 4))
            self.assert_is_the_file(client.value(whole))
            running = self.start_count(client, "source", 1 << 60)
            self.read_parts(client, running, range(1, 2))
            client.send(wire.CANCEL, running)
            try:
                self.assert_ends(client, running, "closed", "cancel")
            finally:
                for _, file in client.parts[running]:
                    self.assert_is_the_file(file)
        self.check(path, lambda client: self.spawn(client, script))
