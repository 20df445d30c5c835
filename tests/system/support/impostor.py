"""A node that a test plays by hand, over a real NATS server."""

import msgpack

from nats_server import Client

VERSION = 3


class Impostor:
    """Opens a session with a daemon as the node "x", from docs/cluster.md alone."""

    def __init__(self, test):
        self.nats, self.offset, self.stream = Client(test.nats), 0, b""
        self.nats.subscribe("isoport.node.x.7")
        self.nats.publish("isoport.hello", msgpack.packb([VERSION, "x", 7, 1, 0, 0]))
        unpacker = msgpack.Unpacker()
        unpacker.feed(self.nats.receive().data)
        _, node, incarnation, self.echo, *_ = unpacker.unpack()
        self.subject = f"isoport.node.{node}.{incarnation}"

    def send(self, data):
        head = msgpack.packb([VERSION, "x", 7, 9, self.echo, self.offset, 0, 0, 0, 0, 0])
        self.nats.publish(self.subject, head + data)
        self.offset += len(data)

    def send_record(self, *fields, identifier=""):
        """The fields are the six before the identifier, and then the value if there is one."""
        record = msgpack.packb([*fields[:6], identifier, *fields[6:]])
        self.send(len(record).to_bytes(4, "big") + record)

    def receive_record(self):
        """Returns the fields of the daemon's next record. Nothing is lost on loopback, so no gap arises."""
        while len(self.stream) < (end := 4 + int.from_bytes(self.stream[:4], "big")):
            packet, unpacker = self.nats.receive().data, msgpack.Unpacker()
            unpacker.feed(packet)
            unpacker.skip()
            self.stream += packet[unpacker.tell():]
        record, self.stream = self.stream[4:end], self.stream[end:]
        return msgpack.unpackb(record)
