"""Received messages, and the queue in which they wait for `receive`."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple, Optional

from ._errors import Error
from ._incoming import IncomingCall
from ._values import Port
from ._waiting import Event

# Roughly what a message's objects cost beside its bytes, so that tiny messages are bounded too.
_OVERHEAD = 512

# The states of a post or a job. Any other call, or a gap, has nothing to report, and is always FINISHED.
FINISHED, STARTED, KEPT = range(3)


class Sender(NamedTuple):
    """Filled in by the daemon, so it cannot be forged. The daemon's own notices have `id` 0, and a sender on
    another machine has no `uid` or `pid`."""
    id: int
    uid: Optional[int]
    pid: Optional[int]


class ConnectionInfo(NamedTuple):
    """Where the daemon was found, the client's handler id, and limits in bytes and seconds."""
    path: str
    id: int
    message_size: int
    mailbox_size: int
    window: int
    send_timeout: float
    call_timeout: float


@dataclass(frozen=True)
class Gap:
    """The connection was lost and is restored. `ports` maps old ports to new, or to None if refused."""
    ports: dict[Port, Optional[Port]]
    lost_names: dict[str, Error]
    unconfirmed_posts: int


@dataclass(eq=False)
class Delivery:
    """A post or a call that has arrived; or, if `gap` is set, a notice of a reconnection.

    A job of a durable queue is a call with `job`, its id, and `attempt`, from 1. A reply completes it, and so
    does whatever finishes a post. If `queue` has captured the job, `name` is the name that was published.

    A retained value has `published`, the time of its publish in seconds, as from `time.time`.

    A message for a service has `method`, and its `value` is the params. If a call `takes_parts`, its caller
    reads what `emit` sends.
    """
    value: Any
    port: Port
    sender: Sender
    name: Optional[str] = None
    missed: int = 0
    gap: Optional[Gap] = None
    _call: int = field(default=0, repr=False)
    _connection: Any = field(default=None, repr=False)
    _number: int = field(default=0, repr=False)  # Counts the connection's deliveries from 1.
    _state: int = field(default=FINISHED, repr=False)
    _client: Any = field(default=None, repr=False)
    job: Optional[int] = None
    attempt: Optional[int] = None
    queue: Optional[str] = None
    published: Optional[float] = None
    # The rest are left out of `__init__`, so that a message pays only for those that it has.
    method: Optional[str] = field(default=None, init=False)
    takes_parts: bool = field(default=False, init=False, repr=False)
    # Set for every call and job.
    _incoming: Optional[IncomingCall] = field(default=None, init=False, repr=False)
    # True for a job from a post, whose sender expects no result.
    _is_posted: bool = field(default=False, init=False, repr=False)
    # What interrupted the work on a job, if the program has caught that exception and the client knows of it.
    _interruption: Optional[str] = field(default=None, init=False, repr=False)

    @property
    def is_call(self) -> bool:
        return self._call != 0

    @property
    def is_cancelled(self) -> bool:
        """Whether nobody waits for the answer to this call or job any more. It is False for a post."""
        return self._incoming is not None and bool(self._client._is_cancelled(self))

    @property
    def retained(self) -> bool:
        """Whether this is a name's current value, which was published before the subscription began."""
        return self.published is not None

    @property
    def closed(self) -> Optional[Port]:
        """The watched port, if this is the daemon's notice that it has closed."""
        if self.sender.id == 0 and isinstance(self.value, dict):
            port = self.value.get("closed")
            if isinstance(port, Port):
                return port
        return None

    def keep(self) -> None:
        """Puts off finishing a post or a job until `finish`. It does nothing for any other call."""
        if self._state == STARTED:
            self._state = KEPT
            session = self._client._session
            session.work.kept.add(self)
            self._connection.fail_if_dropped(self, session.wake)
        elif self._state == FINISHED and self._number and (self.job or not self._call):
            raise RuntimeError(f"the {'job' if self.job else 'post'} is finished already: call keep() before "
                               "its handler returns, or before receiving the next message")

    def finish(self) -> None:
        """Finishes a post, or completes a job. Any thread may call it, and it is not awaited."""
        if self._state != FINISHED:
            self._client._runner.finish(self)


class Inbox:
    """Stores running byte totals with the messages, so that no KeyboardInterrupt can make `size` drift."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Delivery, int, int]] = deque()
        self._last_key: object = None
        self.changed = Event()
        # Messages that an asyncio `serve` has taken, for tasks that have not begun to run.
        self.unstarted: deque[Delivery] = deque()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def size(self) -> int:
        return self._entries[-1][2] - self._entries[0][1] if self._entries else 0

    def put(self, message: Delivery, size: int, key: object) -> None:
        """Ignores a repeat of the last `key`: an interrupted read hands its frame over again."""
        if key != self._last_key:
            start = self._entries[-1][2] if self._entries else 0
            entry = (message, start, start + size + _OVERHEAD)
            self._last_key = key
            self._entries.append(entry)
        self.changed.fire()

    def take(self) -> Delivery:
        return self._entries.popleft()[0]

    def peek(self) -> Delivery:
        return self._entries[0][0]

    def take_with_size(self) -> tuple[Delivery, int]:
        message, start, end = self._entries.popleft()
        return message, end - start - _OVERHEAD

    def unseen(self) -> list[Delivery]:
        """The messages that the program has not seen, oldest first."""
        return [*self.unstarted, *(entry[0] for entry in self._entries)]

    def remove(self, is_unwanted: Callable[[Delivery], bool]) -> None:
        entries: deque[tuple[Delivery, int, int]] = deque()
        total = 0
        for message, start, end in self._entries:
            if not is_unwanted(message):
                entries.append((message, total, total + end - start))
                total += end - start
        self._entries = entries
        self.unstarted = deque(message for message in self.unstarted if not is_unwanted(message))
