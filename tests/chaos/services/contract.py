"""The service that every participant of a round offers, and the records that they write.

`echo` replies with its tag and its files. `count` first emits `parts` parts, or goes on for ever if that is
-1. With `via`, a handler of a library or an isolate passes the work on to that name, under the tag TAG/inner.
The two versions of the interface differ in the type of `level`, so the holders of one name may disagree.

All participants append to one journal (durable/journal.py), the isolates through the conductor's scribe. `by`
is the id of a client or an isolate. `kinds` gives the type of each param. `files` has an entry for `first`
and one for `second`: the file's inode, null for none, or true from Lua, which cannot look.

    send      tag by runtime how to method kinds files parts fails timed   `how` is post, call or stream
    part      tag index echo files unread     `echo` is the tag in the part. `unread` is the cost of all that
                                              is unread with it, or 0 if it is alone
    end       tag code name delivered echo files   `code` is ok, an error's, or abandoned by a library's user
    ran       tag by runtime version method kinds files    A handler has begun
    cancelled tag                             The callee was told so
    done      tag by                          The handler has ended
    quiet     by                              This caller starts nothing more
    rest      alive seen                      After `seen` records, these actors should have had nothing to do
    held      where count expected            The daemon's descriptors, once all is over
    error     text                            Something happened that no participant expects
"""

import os
from typing import Any, Optional

PROCESSES = ("raw.0", "raw.1", "raw.2", "python")
ISOLATES = ("lua.single", "lua.pool")  # the second has two instances
SHARED_POOL = "everyone"  # of the processes, and lua.single
POOLS = ("lua.pool", SHARED_POOL)
SINGLES = (*PROCESSES, "lua.single")

VERSIONS = ("integer", "string")  # the type of `level`
FILE_NAME = "chaos-file"
ENDLESS = -1


def params_of(version: str) -> dict[str, str]:
    return {"tag": "string", "parts": "integer", "padding": "integer", "work_ms": "integer",
            "fails": "boolean", "via": "string?", "first": "descriptor?", "second": "descriptor?",
            "level": version + "?"}


def interface_of(version: str) -> dict[str, Any]:
    return {"methods": {"echo": {"params": params_of(version)},
                        "count": {"params": params_of(version), "streams": True}}}


def relays_for(to: str, method: Optional[str]) -> tuple[str, ...]:
    """The names that a handler can wait for without a deadlock. A pool's handlers must not wait for its
    concurrency. A reload or a stop holds messages back until the handlers have ended, so isolates must not
    call each other in a circle. They may read each other's streams, which hold up neither."""
    if method != "count" and to in ("lua.single", SHARED_POOL):
        return PROCESSES
    return SINGLES if to in POOLS else SINGLES + POOLS


def part_has_files(index: int) -> bool:
    return index % 3 == 0 and index < 20


def kinds_of(params: dict[str, Any]) -> dict[str, str]:
    names = {"bool": "boolean", "int": "integer", "str": "string", "Fd": "descriptor",
             "Descriptor": "descriptor"}
    return {key: names.get(type(value).__name__, "other") for key, value in params.items()
            if value is not None}


def inodes_in(value: Any) -> list[Optional[int]]:
    """Takes the raw client's descriptors and the library's."""
    files = [value.get(key) if isinstance(value, dict) else None for key in ("first", "second")]
    return [os.fstat(file.number if hasattr(file, "number") else file.fileno()).st_ino
            if kinds_of({"file": file}) == {"file": "descriptor"} else None for file in files]
