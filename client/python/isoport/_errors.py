"""One exception for each of the protocol's error codes."""

from __future__ import annotations

from typing import Any, Optional

MAX_ERROR_TEXT = 1000  # In characters. This much fits in a frame, whatever message_size is.


class Error(Exception):
    """`delivered` is False only if the receiver never saw the message, so that a retry is safe."""

    code = "failed"
    name: Optional[str] = None  # The name that a callee gave its failure.

    def __init__(self, message: str, data: Any = None, *, name: Optional[str] = None, delivered: bool = True,
                 to: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.data = data
        if name is not None:
            self.name = name
        self.delivered = delivered
        self.to = to
        # From a flush: how many streamed posts were refused, or lost with a connection.
        self.failed_posts = 0


class NotFound(Error):
    """No such name, or no such isolate."""
    code = "not_found"


class Closed(Error):
    """The port is closed or closed before it answered, or the call was cancelled."""
    code = "closed"


class Exists(Error):
    """The name is taken."""
    code = "exists"


class Full(Error):
    """The receiver had no room in time."""
    code = "full"


class Timeout(Error, TimeoutError):
    """The time ran out."""
    code = "timeout"


class Denied(Error):
    """The client lacks a right."""
    code = "denied"


class Invalid(Error):
    """A bad name, parameter or message."""
    code = "invalid"


class TooLarge(Error):
    """The message is past the limit message_size."""
    code = "too_large"


class Limit(Error):
    """Another of the daemon's limits is reached."""
    code = "limit"


class Failed(Error):
    """The callee's own error. A handler raises it to choose the `message`, `name` and `data` that its
    caller sees."""


class Disconnected(Error, ConnectionError):
    """There is no daemon, or the connection to it has ended."""
    code = "disconnected"


class Unreachable(Error):
    """The receiver's machine cannot be reached."""
    code = "unreachable"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def exception_text(raised: BaseException) -> str:
    return f"{type(raised).__name__}: {raised}".removesuffix(": ")[:MAX_ERROR_TEXT]


def error_to_wire(text: str) -> dict[str, Any]:
    return {"message": str(text).encode(errors="backslashreplace").decode()}


def error_from_wire(fields: Any) -> Error:
    if not isinstance(fields, dict):
        return Failed("the callee's error cannot be decoded", fields)
    kind = _BY_CODE.get(fields["code"], Failed)
    return kind(fields["message"], fields.get("data"), name=fields.get("name"),
                delivered=fields.get("delivered", True), to=fields.get("to"))
