"""A client for the isoport message broker.

    with isoport.connect() as client:
        print(client.call("counter", 5))

`connect_async` gives the same for asyncio. Timeouts are in seconds, and `math.inf` is for ever.
"""

from ._async import AsyncClient, AsyncMessage, connect_async
from ._blocking import Client, Message, connect
from ._callee import Caller
from ._descriptors import Descriptor, make_sealed, map_sealed
from ._errors import (Closed, Denied, Disconnected, Error, Exists, Failed, Full, Invalid, Limit, NotFound,
                      Timeout, TooLarge, Unreachable)
from ._interface import method
from ._messages import ConnectionInfo, Delivery, Gap, Sender
from ._proxies import AsyncProxy, Proxy
from ._retained import Retained
from ._serving import current_message
from ._streams import AsyncStream, Stream
from ._values import Address, Capability, Ext, Map, Packed, Port

__all__ = [
    "connect", "Client", "Message", "connect_async", "AsyncClient", "AsyncMessage",
    "ConnectionInfo", "Delivery", "Gap", "Retained", "Sender", "current_message",
    "method", "Caller", "Proxy", "AsyncProxy", "Stream", "AsyncStream",
    "Descriptor", "make_sealed", "map_sealed",
    "Address", "Capability", "Ext", "Map", "Packed", "Port",
    "Error", "Closed", "Denied", "Disconnected", "Exists", "Failed", "Full", "Invalid", "Limit", "NotFound",
    "Timeout", "TooLarge", "Unreachable",
]
