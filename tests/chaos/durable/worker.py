"""usage: python3 -m durable.worker SOCKET JOURNAL QUEUE=CONCURRENCY...
A worker process. It does what each job's plan says, and exits when its connection ends."""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path

import wire
from durable.journal import Journal
from durable.queues import planned_action


class Worker:
    def __init__(self, socket_path: str, journal: Journal) -> None:
        self.journal = journal
        self.link = wire.Client(socket_path, "worker", transport="socket", reports=True)
        self.link.socket.settimeout(None)
        self.write_lock = threading.Lock()
        self.queue_at: dict[int, str] = {}

    def join(self, queue: str, concurrency: int) -> None:
        port = self.link.open()
        self.queue_at[port] = queue
        self.link.request("register", name=queue, port=port, kind="pool", concurrency=concurrency)

    def note(self, verb: str, delivery: wire.Delivery) -> None:
        self.journal.note(verb, queue=self.queue_at[delivery.port], tag=delivery.message["tag"],
                          id=delivery.info["job"], attempt=delivery.info["attempt"], by="process",
                          name=delivery.info["name"])

    def work(self, delivery: wire.Delivery) -> None:
        job, attempt = delivery.message, delivery.info["attempt"]
        action = planned_action(job, attempt)
        time.sleep(job["hang_ms" if action == "hang" else "work_ms"] / 1000)
        self.note("end", delivery)
        with self.write_lock, contextlib.suppress(ConnectionError):
            if action == "fail":
                self.link.reply(delivery, None, {"code": "failed", "message": "on purpose"})
            elif action == "finish":
                self.link.send(wire.FINISHED, delivery.call, 1)
            else:
                self.link.reply(delivery, [job["tag"], attempt])

    def serve(self) -> None:
        while True:
            delivery = self.link.receive()
            self.note("start", delivery)
            threading.Thread(target=self.work, args=(delivery,), daemon=True).start()


def main(socket_path: str, journal_path: str, *memberships: str) -> None:
    try:
        worker = Worker(socket_path, Journal(Path(journal_path)))
        for queue, concurrency in (membership.split("=") for membership in memberships):
            worker.join(queue, int(concurrency))
        print("joined", flush=True)
        worker.serve()
    except (ConnectionError, EOFError, FileNotFoundError):
        os._exit(0)
    except wire.Refused as refusal:
        if refusal.error["code"] not in ("closed", "disconnected"):
            raise
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
