"""usage: PYTHONPATH=tests/system/support python3 tests/system/tools/record_format.py

Has the daemon write every kind of row, and saves the SQL dump in tests/system/queues/formats, under the
format's version. Run it as root, once for each new format. It needs nats-server on the PATH.
"""

import contextlib
import sqlite3
import unittest

import harness
from cluster_case import ClusterTest

FORMATS = harness.SOURCE / "tests/system/queues/formats"
CENTURY_MS = 99 * 365 * 86_400_000

# The dump must mean the same on any date, so each time becomes one in 1970 or one in the year 3000.
PAST, FUTURE = 1000, 32_503_680_000_000
FIXED_TIMES = f"""
    UPDATE ready_jobs SET created = {PAST};
    UPDATE ended_jobs SET created = {PAST}, expires = CASE WHEN expires THEN {FUTURE} END;
    UPDATE delayed_jobs SET created = {PAST}, due = CASE error WHEN 'once' THEN {PAST} ELSE {FUTURE} END;
"""

WRITER = """
    local store = require "isoport.store"
    store.set("total", 42)
    store.set("user/ann", {name = "Ann", tags = {"a", "b"}})
    store.sync()
"""


class Recorder(ClusterTest):
    def enqueue(self, name, message, **params):
        return self.client.request("enqueue", name=name, message=message, **params)

    def run_one(self, name, message, result=None, error=None, **params):
        """Adds a job to a queue that has none ready, and ends its first attempt."""
        job, worker = self.enqueue(name, message, **params), self.node.serving(name, kind="pool")
        worker.reply(worker.receive(), result, error and {"message": error})
        self.wait_until(lambda: {"result", "error"} & self.client.request("job", id=job).keys())
        worker.request("unregister", name=name)

    def write_rows(self, other):
        create = self.client.request
        create("queue_create", name="work", attempts=3, backoff_ms=300_000, timeout_ms=60_000,
               max_size=1 << 20, keep_ms=CENTURY_MS)
        create("queue_create", name="once", attempts=1)
        create("queue_create", name="uplink", ordered=True, attempts="forever", backoff_ms=300_000)
        self.run_one("work", "done", result={"size": [640, 480]}, key="order-17")
        self.run_one("work", "retried", error="once")
        self.run_one("once", "failed", error="out of paper")
        self.run_one("uplink", "head", error="no link")
        self.enqueue("uplink", "held")
        self.enqueue("work", "delayed", delay_ms=CENTURY_MS)
        self.client.request("job_cancel", id=self.enqueue("work", "cancelled"))
        self.enqueue("work", {"ready": [1, -2.5, None, True, b"\x00\xff", "é"]})
        self.client.post("work", "posted")
        other.observer.request("enqueue", name="work@b", message="from a node", key="remote-1")
        create("queue_create", name="deleted")
        self.enqueue("deleted", "the highest id")
        self.client.request("queue_delete", name="deleted", force=True)
        self.node.output("run", self.write_lua(WRITER), "--grant", "store=ledger")
        self.write_captured_jobs()
        self.client.post("site.hall", {"celsius": 19.5}, retain=True)
        self.client.post("site.blob", bytes(range(256)) * 2, retain=True)

    def write_captured_jobs(self):
        """Leaves a job in each table: one that has failed, one that waits for a retry, and a ready one."""
        self.client.request("queue_create", name="alarms", attempts=1, capture=["alarm.*", "door"])
        self.client.request("queue_create", name="doors", backoff_ms=300_000, capture=["door"])
        self.client.post("door", "open", publish=True)
        for name in "alarms", "doors":
            worker = self.node.serving(name, kind="pool")
            job = worker.receive()
            worker.reply(job, None, {"message": "no link"})
            self.wait_until(lambda id=job.info["job"]: "error" in self.client.request("job", id=id))
            worker.request("unregister", name=name)
        self.client.post("alarm.smoke", "kitchen", publish=True)

    def runTest(self):
        other, self.node = self.start_two()
        self.client = self.node.connect()
        self.write_rows(other)
        self.node.output("backup", "copy.db")
        with contextlib.closing(sqlite3.connect(self.folder / "copy.db")) as copy:
            copy.executescript(FIXED_TIMES)
            header = {name: copy.execute(f"PRAGMA {name}").fetchone()[0]
                      for name in ("page_size", "auto_vacuum", "application_id", "user_version")}
            lines = ["-- Written by tests/system/tools/record_format.py. Never change it after its release.",
                     *(f"PRAGMA {name} = {value};" for name, value in header.items()), *copy.iterdump()]
        with (FORMATS / f"{header['user_version']}.sql").open("x") as file:
            file.write("\n".join(lines) + "\n")


if __name__ == "__main__":
    unittest.main()
