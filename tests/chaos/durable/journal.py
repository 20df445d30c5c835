"""The journal that all participants of a round append to. It is on the host, and outlives every crash.

A record is a JSON object with `verb` and `time`. An act is recorded before it is done, and an answer after it
has come, so the order in the file is a true order of events. A *life* is one run of the daemon. A *tag* is a
sender's own name for a job, and is in the job's message. A *name* is the queue's, or the one that was
published to. A publish is recorded as a post to each queue that captures it, with the tag TAG/QUEUE.

    boot      clock_error                    A life begins. All participants of the last one have ended
    ending                                   The conductor is about to end the daemon
    harm      what                           The conductor is about to do this
    send      tag queue name how key job     `how` is post or enqueue. A tag with a key may be sent again
    confirmed tag id                         `id` is null for a post
    refused   tag code
    cancel    id
    cancelled id                             The daemon has confirmed a cancellation
    start     tag queue id attempt by name   A worker has received an attempt
    end       tag queue id attempt by name   It is about to answer, as the job's plan says
    saw       id state attempts result       An answer to `job`. The state `missing` stands for an error
    total     total                          An answer of the payments isolate
    ledger    total paid                     Its whole store: `paid` says how often each tag was applied
    at_rest                                  The queues have drained. The last audit follows
    counts    queue row jobs                 At rest: the row in `queues`, and the rows of `jobs`
    error     text                           Something happened that no participant expects
"""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

Record = dict[str, Any]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def close(self) -> None:
        os.close(self.descriptor)

    def note(self, verb: str, **fields: Any) -> None:
        """SIGKILL can cut a write short, so the newline comes first, where it ends such a fragment."""
        os.write(self.descriptor, b"\n" + json.dumps({"verb": verb, **fields, "time": time.time()}).encode())


def read_records(path: Path) -> list[Record]:
    records = []
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(json.JSONDecodeError):
            records.append(json.loads(line))
    return records
