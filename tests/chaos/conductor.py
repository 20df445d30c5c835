"""Runs one round of chaos on a daemon: starts the actors, harms them at random, lets the survivors finish,
and leaves the daemon empty again. What happened is in the round's journals."""

import contextlib
import json
import random
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Optional

import harness
import wire
from auditor import Auditor
from build_tree import BUILD, SOURCE
from history import PROVIDED, PROVIDED_POOLS, SITE_NAMES, WORKER_POOLS, Address

CLIENT = BUILD.resolve() / "tests/chaos/client"
CODE = {"lua": SOURCE / "tests/chaos/actor.lua", "native": CLIENT.with_name("module.so")}

RUNTIMES = ("socket", "shm") * 4 + ("lua", "native") * 2  # as many as SLOTS in actor.h
SLOTS = {f"slot.{index}": runtime for index, runtime in enumerate(RUNTIMES)}
MAILBOX_SIZE = 64 << 10
# A stop must end because its work is done. One that timed out would kill the scribe with records unwritten.
LIMITS = {"mailbox_size": MAILBOX_SIZE, "send_timeout": "100ms", "call_timeout": "25s", "stop_timeout": "1h"}

# Replies fill a mailbox to twice its size. A reload or a stop also hands over what waited in a name's queue.
QUEUE_BOUND = 4 * MAILBOX_SIZE

STEP_SECONDS = 0.02
STEPS_PER_EVENT_POLL = 10

ROGUES = ("while true do end",
          "local all = {} while true do all[#all + 1] = {} end",
          "local function deeper() return 1 + deeper() end deeper()",
          "local iso = require 'isoport' iso.periodic(1, function() iso.spawn(function() error() end) end)")

Row = dict[str, Any]


def now() -> int:
    return time.monotonic_ns() // 1000


def write_configuration(path: Path, isolates: dict[str, Row], workers: int = 4) -> Path:
    path.write_text(json.dumps({"workers": {"max": workers, "idle": "50ms"}, "limits": LIMITS,
                                "isolates": isolates}))
    return path


class Conductor:
    def __init__(self, test: harness.SystemTest, configuration: Path, journals: Path, seed: int) -> None:
        self.test, self.configuration, self.journals = test, configuration, journals
        self.plan = random.Random(seed)
        # Each step has a generator of its own, so that what it finds does not shift the later steps.
        self.random = random.Random(self.plan.random())
        self.link = wire.Client(test.socket_path, "conductor")
        self.journal = (journals / "conductor").open("w", buffering=1)
        self.processes: dict[str, harness.Process] = {}
        self.entries: dict[str, Row] = {}
        self.isolates: list[Row] = []
        self.clients: list[Row] = []
        self.homes: dict[int, int] = {}
        self.requests: list[int] = []
        self.calls: dict[int, int] = {}  # the serial for each frame's id
        self.posts: dict[int, int] = {}
        self.open_calls: set[int] = set()
        self.restless: set[int] = set()
        self.serial = self.step = 0
        self.reliefs: list[tuple[int, Callable[[], object]]] = []
        self.auditor = Auditor(test.daemon, self.link, self.note)
        self.note("start", "wire", 0)

    def close(self) -> None:
        self.link.close()
        self.journal.close()

    def note(self, *fields: object) -> None:
        print(now(), self.link.hello["id"], *fields, file=self.journal)

    def ask(self, method: str, **params: Any) -> None:
        """Does not wait, so that the next harm races with this one. It may well be refused."""
        self.requests.append(self.link.start_request(method, **params))

    def look(self) -> None:
        before = {row["id"] for row in self.isolates + self.clients}
        # Homes come first, so that the row of an actor with a home is from after its start.
        self.homes = {row["owner"]: row["id"] for row in self.link.rows("ports") if row["label"] == "home"}
        self.isolates = [row for row in self.link.rows("isolates") if row["id"]]
        self.clients = self.link.rows("clients")
        for row in self.isolates + self.clients:
            before.discard(row["id"])
            if row["queued_bytes"] > MAILBOX_SIZE:
                self.note("queue", row["id"], row["queued_bytes"], QUEUE_BOUND)
        for id in before:
            self.note("gone", id)

    # The cast

    def argument(self, name: str) -> list[object]:
        return [str(self.journals / "isolates"), name, self.random.getrandbits(48)]

    def configure(self, *names: str) -> None:
        """Gives these entries a new seed, which restarts them."""
        for name in names:
            runtime = ("lua", "native")[PROVIDED.index(name) % 2]
            self.entries[name] = {"script" if runtime == "lua" else "module": str(CODE[runtime]),
                                  "message": self.argument(name), "restart": "always",
                                  "instances": 2 if name in PROVIDED_POOLS else 1}
        write_configuration(self.configuration, self.entries, workers=self.random.choice((1, 2, 4, 8)))
        self.link.request("reload")

    def check_exit(self, process: harness.Process) -> None:
        self.test.assertIn(process.wait(), (0, -signal.SIGKILL), process)

    def fill_slots(self) -> None:
        for name, runtime in SLOTS.items():
            if runtime in CODE:
                if not any(row["name"] == name for row in self.isolates):
                    self.link.request("spawn", path=str(CODE[runtime]), name=name, wait=False,
                                      message=self.argument(name))
            elif name not in self.processes or self.processes[name].returncode is not None:
                if name in self.processes:
                    self.check_exit(self.processes[name])
                self.start_client(name)

    def start_client(self, name: str) -> None:
        bounded, unbounded = WORKER_POOLS
        pool = (bounded, self.random.randint(1, 3)) if list(SLOTS).index(name) < 4 else (unbounded, 0)
        self.processes[name] = self.test.start_program(
            CLIENT, self.journals / f"{name}-{self.step}", name, self.random.getrandbits(48), *pool,
            env={"ISOPORT_TRANSPORT": SLOTS[name]}, stdin=subprocess.DEVNULL)

    def begin(self) -> None:
        self.link.request("spawn", path=str(CODE["native"]), name="scribe",
                          message=[str(self.journals / "isolates")])
        self.clear_values()  # an earlier daemon may have saved some
        self.publish(*SITE_NAMES, *SITE_NAMES, retain=True)
        self.configure(*PROVIDED)

        def has_started() -> bool:
            self.fill_slots()  # again and again, since an error at a fatal port may end an early starter
            return len(self.homes) == len(SLOTS) + len(PROVIDED) + len(PROVIDED_POOLS)

        self.wait_until(has_started, "the actors to start")
        transports = {row["pid"]: row["transport"] for row in self.clients}
        for name, process in self.processes.items():
            self.test.assertEqual(transports[process.pid], SLOTS[name])
        self.publish(*SITE_NAMES, *SITE_NAMES)

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            self.look()
            return condition()

        harness.wait_until(holds, what)

    # Harms

    def later(self, relief: Callable[[], object]) -> None:
        self.reliefs.append((self.step + self.random.choice((1, 2, 4, 8, 16, 32)), relief))

    def relieve(self, until: float) -> None:
        for step, relief in list(self.reliefs):
            if step <= until:
                self.reliefs.remove((step, relief))
                relief()

    def handle_of(self, id: int) -> Optional[Row]:
        result = self.link.result(self.link.start_request("isolate", id=id))
        return None if result.error else dict(result.value)

    def control(self, handle: Optional[Row], method: str, **params: Any) -> None:
        if handle:
            right = "pause_capability" if method in ("pause", "resume") else "terminate_capability"
            self.ask(method, isolate=handle["control_port"], capability=handle[right], **params)

    def kill(self, handle: Optional[Row]) -> None:
        if handle:
            self.note("kill", handle["id"])
            self.control(handle, "kill", priority="immediate")

    def command(self, id: int, word: str) -> None:
        if id in self.homes:
            self.send("post", self.homes[id], 0, word)

    def harm_isolate(self) -> None:
        name = self.random.choice([*PROVIDED, *(name for name in SLOTS if SLOTS[name] in CODE)])
        harm = self.random.choice(("none", "reload", "reload", "reload", "kill", "kill",
                                   "kill between events", "stop", "exit", "crash"))
        ids = sorted(row["id"] for row in self.isolates if row["name"] == name)
        if not ids:
            return self.ask("start", name=name) if name in PROVIDED else None
        id = self.random.choice(ids)
        handle, reload_ms = self.handle_of(id), self.random.choice((3, 1000, 1000))

        def resume_and_strike() -> None:
            self.control(handle, "resume")
            self.strike(id, handle, harm, reload_ms)

        if harm == "none" or self.random.random() < 0.5:  # so that the harm meets a backlog
            self.control(handle, "pause")
            self.later(resume_and_strike)
        else:
            self.strike(id, handle, harm, reload_ms)

    def strike(self, id: int, handle: Optional[Row], harm: str, reload_ms: int) -> None:
        if harm == "reload":
            self.ask("reload_isolate", id=id, timeout_ms=reload_ms)
        elif harm == "kill":
            self.kill(handle)
        elif harm == "kill between events":
            self.control(handle, "kill")
        elif harm == "stop":
            self.note("stopping", id, now())
            self.control(handle, "stop")
        elif harm != "none":
            self.command(id, harm)

    def harm_client(self) -> None:
        process = self.processes[self.random.choice(sorted(self.processes))]
        harm = self.random.choice(("none", "SIGKILL", "SIGKILL", "exit", "exit", "close", "crash"))
        if harm == "none" or self.random.random() < 0.5:  # so that the harm meets a backlog
            process.send_signal(signal.SIGSTOP)
            self.later(lambda: process.send_signal(signal.SIGKILL if harm == "SIGKILL" else signal.SIGCONT))
        elif harm == "SIGKILL":
            process.send_signal(signal.SIGKILL)
        if harm not in ("none", "SIGKILL"):
            for row in self.clients:
                if row["pid"] == process.pid:
                    self.command(row["id"], harm)

    def reconfigure(self) -> None:
        name = self.random.choice(PROVIDED)
        since = now()
        self.configure(name)
        self.look()
        self.note("stopping", name, since)
        for row in self.isolates:
            if row["name"] == name:
                self.note("kill", row["id"])  # if it is slow to stop

    def freeze_daemon(self) -> None:
        self.test.daemon.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(0, 0.06))
        self.test.daemon.send_signal(signal.SIGCONT)

    def spawn_rogue(self) -> None:
        handle = self.link.request("spawn", path="/rogue.lua", source=self.random.choice(ROGUES), wait=False,
                                   memory=1 << 20)
        self.later(lambda: self.kill(handle))

    def send_garbage(self) -> None:
        stranger = wire.Client(self.test.socket_path, transport=self.random.choice(("socket", "shm")))
        with contextlib.closing(stranger), contextlib.suppress(ConnectionError):
            frame = wire.frame(wire.POST, 1, "pool", None, wire.Raw(b"\xc1" + self.random.randbytes(40)))
            stranger.write(frame + frame[:self.random.randrange(len(frame))] + self.random.randbytes(3))

    def send(self, verb: str, to: Address, timeout_ms: int, text: str = "") -> int:
        self.serial += 1
        self.note(verb, self.serial, to, timeout_ms)
        start = self.link.start_call if verb == "call" else self.link.start_post
        id = int(start(to, [self.link.hello["id"], self.serial, verb == "call", text], timeout_ms=timeout_ms))
        (self.calls if verb == "call" else self.posts)[id] = self.serial
        return id

    def publish(self, *names: str, retain: bool = False) -> None:
        """Each message's text is its name. This waits until all are accepted."""
        ids = []
        for name in names:
            self.serial += 1
            self.note("publish", self.serial, name, int(retain))
            letter = [self.link.hello["id"], self.serial, False, name]
            ids.append(self.link.start_post(name, letter, publish=True, retain=retain))
            self.posts[ids[-1]] = self.serial
        for id in ids:
            self.note_acceptance(id)

    def clear_values(self) -> None:
        while self.link.request("retained", name="*", clear=True)["next"]:
            pass

    def call(self) -> None:
        """A library would hide a call's second end, which these bare frames show."""
        to = self.random.choice([*SLOTS, *PROVIDED, *WORKER_POOLS, "pool"])
        self.open_calls.add(self.send("call", to, self.random.choice((1, 5, 20, wire.FOREVER))))

    def note_acceptance(self, id: int) -> None:
        serial, code = self.posts.pop(id), self.link.result(id).code
        self.note(*(("refused", serial, code) if code else ("accepted", serial)))

    def note_ends(self) -> None:
        for id in self.posts.keys() & self.link.results.keys():
            self.note_acceptance(id)
        for id in self.calls.keys() & self.link.results.keys():
            for _, error, value in self.link.results.pop(id):
                outcome = ((error["code"], int(error.get("delivered", True)), 0, 0) if error else
                           ("reply", 1, *value[:2]))
                self.note("ended", self.calls[id], *outcome)
                self.open_calls.discard(id)

    def rage(self, steps: int) -> None:
        harms = {self.harm_isolate: 40, self.harm_client: 20, self.reconfigure: 2, self.freeze_daemon: 1,
                 self.spawn_rogue: 2, self.send_garbage: 2, lambda: None: 33}
        for _ in range(steps):
            self.step += 1
            self.random = random.Random(self.plan.random())
            self.relieve(self.step)
            self.look()
            self.call()
            self.random.choices(list(harms), list(harms.values()))[0]()
            self.fill_slots()
            self.note_ends()
            if self.step % STEPS_PER_EVENT_POLL == 0:
                self.auditor.poll_events()
            time.sleep(STEP_SECONDS)

    # The end

    def tell_all(self, word: str, answer: int = 0) -> set[int]:
        """Gives those who have ended meanwhile, or answer otherwise. Most words ask for their open calls."""
        asked = {id: self.link.start_call(home, word, timeout_ms=20000) for id, home in self.homes.items()}
        return {id for id, call in asked.items() if self.link.result(call)[1:] != (None, answer)}

    def is_at_rest(self) -> bool:
        """Whether all that there is are quiet actors, and nothing waits at a name."""
        self.restless = self.tell_all("quiet")
        quiet = self.homes.keys() - self.restless
        self.note_ends()
        self.look()
        for name in PROVIDED:
            if sum(row["name"] == name for row in self.isolates) < self.entries[name]["instances"]:
                self.link.result(self.link.start_request("start", name=name))
                return False
        running = {process.pid for process in self.processes.values() if process.returncode is None}
        others = [row for row in self.isolates + self.clients if row["name"] not in ("scribe", "conductor")]
        return (not self.restless and not self.open_calls and {row["id"] for row in others} == quiet and
                running == {row["pid"] for row in others if "pid" in row} and
                not any(row["queued"] for row in self.link.rows("names") if row["name"] != "scribe"))

    def have_caught_up(self) -> bool:
        """Whether a publish reaches every actor at once, so that none is still getting a snapshot."""
        self.publish("marker")
        self.auditor.wait_for_balance()
        self.restless = self.tell_all("marker", self.serial)
        return not self.restless

    def finish(self) -> None:
        self.relieve(float("inf"))
        for id in self.requests:
            self.link.result(id)
        try:
            self.wait_until(self.is_at_rest, "the actors to come to rest")
            self.wait_until(self.have_caught_up, "the actors to catch up")
        except AssertionError:
            for id in self.restless or [0]:
                self.note("silent", id)
                print(self.link.result(self.link.start_request("inspect", id=id, wait=False)))
            print(self.isolates, self.clients, self.link.rows("names"), sep="\n")
            return
        self.tell_all("quiet")  # which leaves room for a last post, to say what the topic's members missed
        self.auditor.wait_for_balance()
        self.note_acceptance(self.send("post", "topic", wire.FOREVER))
        self.publish(*SITE_NAMES)
        self.auditor.wait_for_balance()
        self.test.assertEqual(self.tell_all("finish"), set())
        self.link.call("scribe", None, timeout_ms=wire.FOREVER)
        self.note_ends()
        self.note("done")
        self.auditor.audit_at_rest()

    def clear(self) -> None:
        for row in self.clients:
            self.command(row["id"], "exit")
        for process in self.processes.values():
            self.check_exit(process)
        self.clear_values()
        self.entries = {}
        self.configure()
        for row in self.isolates:
            if row["name"] in SLOTS:
                self.control(self.handle_of(row["id"]), "stop")
        self.wait_until(lambda: len(self.isolates) == 1, "the actors to stop")
        self.control(self.handle_of(self.isolates[0]["id"]), "stop")
        self.wait_until(lambda: not self.isolates and len(self.clients) == 1, "the daemon to be empty")

    def follow_stop(self, paused: Optional[Row], kill_step: int) -> bool:
        """Carries out the harms that were put off. True once the daemon has hung up and none is left."""
        self.step += 4
        try:
            self.relieve(self.step)
            if self.step == kill_step:  # or a client with an endless call to it would hold up the stop
                self.kill(paused)
            self.look()
            self.auditor.poll_events()
        except (ConnectionError, EOFError):
            return not self.reliefs
        return False

    def stop_daemon(self) -> None:
        """Ends the round with a SIGTERM in the middle of the chaos."""
        ids = sorted(row["id"] for row in self.isolates if row["name"] in SLOTS)
        paused, kill_step = self.handle_of(self.random.choice(ids)) if ids else None, self.step + 100
        self.control(paused, "pause")  # so that a backlog is left over
        self.link.open("stopping")  # each actor goes quiet when it happens to find this name
        self.note("stopping", "all", now())
        self.test.daemon.send_signal(signal.SIGTERM)
        harness.wait_until(lambda: self.follow_stop(paused, kill_step), "the daemon to hang up")
        self.test.assertEqual(self.test.daemon.wait(), 0)
        self.note_ends()
        self.note("daemon_stopped")
        for process in self.processes.values():
            self.check_exit(process)
        self.auditor.audit_after_stop()

    def kill_daemon(self) -> None:
        """For a round without harms, in which every client is still there to be told."""
        self.test.daemon.kill()
        for process in self.processes.values():
            with contextlib.suppress(AssertionError):  # the checker says who was not told
                process.wait()
        for row in self.clients:
            if row["id"] in self.homes:
                self.note("daemon_killed", row["id"])
