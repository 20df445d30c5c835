"""How the blocking client sleeps on its descriptors, also where green threads have replaced `select`."""

from __future__ import annotations

import errno
import select
import selectors
from typing import Optional


def wait_until_ready(readers: list[int], writer: Optional[int], timeout: float) -> list[int]:
    """Gives the descriptors that are ready, and may return early. `writer` is one of `readers`, or None."""
    if not hasattr(select, "poll"):
        return _wait_with_selector(readers, writer, timeout)
    poll = select.poll()
    for descriptor in readers:
        poll.register(descriptor, select.POLLIN | select.POLLOUT if descriptor == writer else select.POLLIN)
    return list(dict(poll.poll(timeout * 1000)))


def _wait_with_selector(readers: list[int], writer: Optional[int], timeout: float) -> list[int]:
    """eventlet removes `select.poll`. Its selector lets other threads run, and has no FD_SETSIZE limit."""
    try:
        with selectors.DefaultSelector() as selector:
            for descriptor in readers:
                wants_room = selectors.EVENT_WRITE if descriptor == writer else 0
                selector.register(descriptor, selectors.EVENT_READ | wants_room)
            return [key.fd for key, _ in selector.select(timeout)]
    except OSError as error:
        # Another thread has closed the connection. eventlet reports that as ENOTCONN.
        if error.errno not in (errno.EBADF, errno.ENOTCONN):
            raise
        return []
