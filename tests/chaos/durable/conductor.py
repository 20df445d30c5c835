"""Plays the lives of a round: boots the daemon, audits what it has kept, loads and harms it, and ends it."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, Callable, Protocol

import harness
import wire
from durable.journal import Journal
from durable.queues import ENDED, LONG_DELAY_MS, SETTINGS, STEADY
from durable.sender import Sender, note_job

# The concurrency of each worker process in each of its queues.
WORKERS = {"steady": ("steady=3",),
           "one": ("plain=1", "timed=1", "ordered=1"),
           "many": ("plain=4", "timed=6", "ordered=3")}
HARMED_WORKERS = ("one", "many")
ISOLATES = ("lua.one", "lua.many", "ledger", "ledger")  # the one with the store is harmed most
STEP_SECONDS = 0.02
AUDIT_BATCH = 100


class Machine(Protocol):
    """Runs a daemon with this folder's isoport.json on the test's socket, with the same state each time."""

    transports: tuple[str, ...]
    clock_error: float  # by how many seconds the daemon's wall clock may differ from the host's

    def boot(self, choices: random.Random) -> None:
        """Returns when the daemon accepts clients."""

    def end(self, choices: random.Random) -> None:
        """Ends the daemon, and returns when it is gone."""

    def log(self) -> str:
        """What the daemon has logged in all its lives."""


class Conductor:
    def __init__(self, test: harness.SystemTest, machine: Machine, journal: Journal, seed: int) -> None:
        self.test, self.machine, self.journal = test, machine, journal
        self.plan = random.Random(seed)
        self.senders = [Sender(name, journal, only_publishes=name == "d") for name in "abcd"]
        self.seen_ended: set[int] = set()
        self.workers: dict[str, harness.Process] = {}
        self.threads: list[threading.Thread] = []
        self.links: list[wire.Client] = []

    def close(self) -> None:
        """After a failure, this ends the threads of a life that is still going on."""
        self.is_ending = True
        for link in self.links:
            with contextlib.suppress(OSError):
                link.socket.shutdown(socket.SHUT_RDWR)
        for thread in self.threads:
            thread.join(wire.DEADLINE)
        for link in self.links:
            link.close()
        self.threads, self.workers, self.links = [], {}, []

    # The participants

    def connect(self, name: str, transport: str = "socket") -> wire.Client:
        self.links.append(wire.Client(self.test.socket_path, name, transport=transport))
        return self.links[-1]

    def start_thread(self, function: Callable[..., None], *arguments: Any) -> threading.Thread:
        def run() -> None:
            try:
                function(*arguments)
            except (ConnectionError, EOFError):
                if not self.is_ending:
                    self.journal.note("error", text=traceback.format_exc())
            except Exception:
                self.journal.note("error", text=traceback.format_exc())

        self.threads.append(thread := threading.Thread(target=run, daemon=True))
        thread.start()
        return thread

    def start_scribe(self) -> None:
        """Writes the records of the Lua workers, which wait for each."""
        def serve() -> None:
            while True:
                delivery = link.receive()
                self.journal.note(**delivery.message)
                link.reply(delivery, None)

        link = self.connect("scribe")
        link.open("scribe")
        link.socket.settimeout(None)
        self.start_thread(serve)

    def start_senders(self, send_new_jobs: bool) -> list[threading.Thread]:
        links = [self.connect("sender", self.plan.choice(self.machine.transports)) for _ in self.senders]
        return [self.start_thread(sender.run, link, self.plan.random(), send_new_jobs)
                for sender, link in zip(self.senders, links)]

    def start_worker(self, name: str) -> None:
        folders = Path(__file__).parents[1], Path(wire.__file__).parent
        self.workers[name] = self.test.start_program(
            sys.executable, "-B", "-m", "durable.worker", self.test.socket_path, self.journal.path,
            *WORKERS[name], env={"PYTHONPATH": os.pathsep.join(map(str, folders))}, stdin=subprocess.DEVNULL)

    def ask(self, method: str, **params: Any) -> wire.Result:
        return self.link.result(self.link.start_request(method, **params))

    # Harms. A request is not waited for, so that the next harm races with it. It may well be refused.

    def kill_worker(self, choices: random.Random) -> None:
        name = choices.choice(HARMED_WORKERS)
        if self.workers[name].stdout:  # or it is still starting
            self.journal.note("harm", what=f"SIGKILL of worker {name}")
            self.test.assertEqual(self.workers[name].kill(), -signal.SIGKILL, self.workers[name])
            self.start_worker(name)

    def freeze_worker(self, choices: random.Random) -> None:
        """Its attempts time out, and it answers them late."""
        name = choices.choice(HARMED_WORKERS)
        self.journal.note("harm", what=f"SIGSTOP of worker {name}")
        self.workers[name].send_signal(signal.SIGSTOP)
        time.sleep(choices.uniform(0, 0.09))
        self.workers[name].send_signal(signal.SIGCONT)

    def harm_isolate(self, choices: random.Random) -> None:
        name = choices.choice(ISOLATES)
        harm = choices.choice(("kill", "kill", "stop", "reload", "reload", "failed reload"))
        self.journal.note("harm", what=f"{harm} of isolate {name}")
        if harm == "reload":
            self.link.start_request("reload_isolate", name=name, timeout_ms=choices.choice((3, 1000, 1000)))
        elif harm == "failed reload":  # whose write must be discarded
            self.link.start_request("reload_isolate", name=name,
                                    source='require("isoport.store").set("total", 0) error("on purpose")')
        elif handle := self.ask("isolate", name=name).value:
            self.link.start_request(harm, isolate=handle["control_port"],
                                    capability=handle["terminate_capability"],
                                    **({"priority": "immediate"} if harm == "kill" else {}))
        else:
            self.link.start_request("start", name=name)  # it may have failed, after many short lives

    def read_total(self, choices: random.Random) -> None:
        if answer := self.link.result(self.link.start_call("ledger", False, timeout_ms=50)).value:
            self.journal.note("total", total=answer["total"])

    def rage(self, steps: int) -> None:
        harms = {self.kill_worker: 12, self.freeze_worker: 4, self.harm_isolate: 30, self.read_total: 20,
                 lambda choices: None: 34}
        for _ in range(steps):
            # Each step has a generator of its own, so that what it finds does not shift the later steps.
            choices = random.Random(self.plan.random())
            choices.choices(list(harms), list(harms.values()))[0](choices)
            time.sleep(STEP_SECONDS)

    # Audits

    def audit(self) -> None:
        """Asks about each job that no audit has seen ended, and reads the store."""
        ids = sorted({id for sender in self.senders for id in sender.ids} - self.seen_ended)
        for first in range(0, len(ids), AUDIT_BATCH):
            requests = {id: self.link.start_request("job", id=id) for id in ids[first:first + AUDIT_BATCH]}
            for id, request in requests.items():
                if note_job(self.journal, id, self.link.result(request)) in ENDED:
                    self.seen_ended.add(id)
        answer = self.link.result(self.link.start_call("ledger", True, timeout_ms=int(wire.DEADLINE * 500)))
        if answer.error:
            self.journal.note("error", text=f"ledger: {answer.error}")
        else:
            self.journal.note("ledger", **answer.value)

    def jobs_of(self, queue: str) -> list[dict]:
        rows, cursor = [], None
        while True:
            page = self.link.request("jobs", name=queue, cursor=cursor)
            rows += page["rows"]
            if (cursor := page["next"]) is None:
                return rows

    def is_drained(self, queue: str) -> bool:
        return all(row["state"] in ENDED or (row["due_ms"] or 0) > LONG_DELAY_MS / 2
                   for row in self.jobs_of(queue))

    def audit_at_rest(self) -> None:
        for queue in SETTINGS:
            with contextlib.suppress(AssertionError):  # the checker says which jobs are left
                harness.wait_until(lambda: self.is_drained(queue))
        self.journal.note("at_rest")
        self.seen_ended.clear()
        self.audit()
        for row in self.link.rows("queues"):
            self.journal.note("counts", queue=row["name"], row=row, jobs=self.jobs_of(row["name"]))

    # Lives

    def begin_life(self) -> None:
        self.is_ending = False
        self.journal.note("boot", clock_error=self.machine.clock_error)
        self.machine.boot(random.Random(self.plan.random()))
        self.link = self.connect("conductor")
        if error := self.ask("queue_create", name="steady", **STEADY).error:
            self.journal.note("error", text=f"queue_create: {error}")
        self.start_scribe()
        self.audit()

    def start_workers(self) -> None:
        for name in WORKERS:
            self.start_worker(name)
        for worker in self.workers.values():
            worker.wait_for_output("joined")

    def end_life(self) -> None:
        self.is_ending = True
        self.journal.note("ending")
        self.machine.end(random.Random(self.plan.random()))
        for thread in self.threads:
            thread.join(wire.DEADLINE)
            self.test.assertFalse(thread.is_alive(), "a client was not told that the daemon had ended")
        for worker in self.workers.values():
            self.test.assertEqual(worker.wait(), 0, worker)
        self.close()

    def live_under_load(self, steps: int) -> None:
        self.begin_life()
        self.start_workers()
        self.start_senders(send_new_jobs=True)
        self.rage(steps)
        self.end_life()

    def live_at_rest(self) -> None:
        """A life without harm, in which all the work that is left gets done."""
        self.begin_life()
        self.start_workers()
        for thread in self.start_senders(send_new_jobs=False):
            thread.join(wire.DEADLINE)
        self.audit_at_rest()
        self.end_life()
