"""Stands in for the far end of the uplink. It prints each reading once, and then acknowledges it."""

import contextlib
import json
import socket

last_id = 0
with socket.create_server(("127.0.0.1", 7071)) as server:
    while True:
        with contextlib.suppress(ConnectionError, ValueError), server.accept()[0] as link:
            for job in map(json.loads, link.makefile("rb")):
                if job["id"] > last_id:  # Ids rise, so any other job is a repeat.
                    reading = json.dumps(job.get("reading"), sort_keys=True)
                    print("upstream:", job["name"], reading, flush=True)
                    last_id = job["id"]
                link.sendall(b"%d\n" % job["id"])
