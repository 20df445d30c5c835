"""Support for tests of methods and streams through the protocol."""

from typing import Any

import wire
from protocol_case import ProtocolTest

LIGHTS = {
    "description": "The lights of the house",
    "methods": {
        "set": {"description": "Dims one room", "params": {"room": "string", "level": "integer?"},
                "returns": "integer", "errors": ["NoSuchRoom"]},
        "get": {"params": {"room": "string"}},
        "get_all": {},
        "count": {"params": {"to": "integer"}, "streams": True},
    },
}


class ServiceTest(ProtocolTest):
    def service(self, name: str = "lights", interface: Any = LIGHTS, **params: Any) -> wire.Client:
        """Returns a client that sends reports, and whose `port` has the name and the interface."""
        client = self.connect(name, reports=True)
        client.port = client.open()
        client.request("register", name=name, port=client.port, interface=interface, **params)
        return client

    def open_stream(self, caller: wire.Client, callee: wire.Client,
                    **options: Any) -> tuple[int, wire.Delivery]:
        """Calls the method `count` of "lights", and returns the call's id and its delivery."""
        id = caller.start_call("lights", {"to": 1}, method="count", stream=True, **options)
        return id, callee.receive()
