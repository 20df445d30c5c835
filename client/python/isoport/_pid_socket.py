"""Asks a daemon whose socket file has been deleted who it is. The manual's protocol page has the exchange."""

from __future__ import annotations

import os
import socket
import struct
from time import monotonic
from typing import Optional

from ._waiting import Operation, Event

_PREFIX = b"\0isoportd:"
_ADDRESS_SIZE = 108
_ANSWER_TIMEOUT, _POLL_INTERVAL = 1.0, 0.005
_CREDENTIALS = struct.Struct("iII")
_REMEDIES = {b"D": "send that process SIGHUP, and it makes the file again",
             b"S": "systemd made the file, so restart isoport.socket"}


def _read_answer(peer: socket.socket) -> Operation[bytes]:
    deadline = monotonic() + _ANSWER_TIMEOUT
    while monotonic() < deadline:
        try:
            return peer.recv(1)
        except BlockingIOError:
            pass
        yield Event(), monotonic() + _POLL_INTERVAL
    return b""


def explain_deleted_file(path: str) -> Operation[Optional[str]]:
    """Says what happened and what to do, or gives None unless a running daemon has lost this file."""
    try:
        name = _PREFIX + os.fsencode(os.path.realpath(path))[len(_PREFIX) - _ADDRESS_SIZE:]
        with socket.socket(socket.AF_UNIX) as peer:
            peer.setblocking(False)
            peer.connect(name)
            credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            remedy = _REMEDIES.get((yield from _read_answer(peer)))
    except OSError:
        return None
    if not remedy:
        return None
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    who = f"pid {pid}, uid {uid}" if pid else "in another PID namespace"
    return f"isoportd ({who}) is running, but its socket file {path} was deleted; {remedy}"
