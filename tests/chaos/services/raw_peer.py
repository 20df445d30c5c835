"""usage: raw_peer.py JOURNAL SOCKET NAME SEED
Serves and calls with bare frames, since a library would hide a second end, a late part or a bad param. It
starts no calls while a file named `quiet` lies beside the journal."""

import contextlib
import itertools
import os
import random
import sys
import time
from pathlib import Path
from typing import Any, Iterator

import wire
from descriptor_case import Fd, replace
from durable.journal import Journal
from services import contract
from services.link import Link

MOST_OPEN_CALLS = 12
Task = Iterator[None]  # yields whenever it waits


def sleep(milliseconds: float) -> Task:
    end = time.monotonic() + milliseconds / 1000
    while time.monotonic() < end:
        yield


def close_files(value: Any) -> None:
    replace(value, lambda item: os.close(item.number) if isinstance(item, Fd) else None)


def cost_of(part: dict[str, Any]) -> int:
    files = [key for key, value in part.items() if isinstance(value, Fd)]
    plain = {**part, **dict.fromkeys(files, wire.port_value(0))}  # as long as a descriptor value
    return wire.part_cost(plain) + len(files) * (8 << 10)


class Peer:
    def __init__(self, journal: Path, socket_path: str, name: str, seed: int) -> None:
        self.note, self.quiet_file = Journal(journal).note, journal.with_name("quiet")
        self.random = random.Random(seed)
        self.version, self.reports = self.random.choice(contract.VERSIONS), name != "raw.0"
        transport = {"raw.0": self.random.choice(("socket", "shm")), "raw.1": "socket", "raw.2": "shm"}[name]
        self.link = link = Link(socket_path, name, transport=transport, descriptors=True,
                                reports=self.reports)
        self.id = link.hello["id"]
        self.tags: dict[int, str] = {}  # by the id of a post or call
        self.unread: dict[int, int] = {}  # for each of those that is open
        self.emitted: dict[int, int] = {}  # the unread cost, for each delivered call that is not cancelled
        self.numbers = itertools.count(1)
        self.tasks = [self.keep_calling()]
        if self.reports:
            link.send(wire.START, 0)
        port, interface = link.request("open"), contract.interface_of(self.version)
        # Nothing waits for these results, since a delivery may come first.
        link.start_request("register", name=name, port=port, interface=interface)
        link.start_request("register", name=contract.SHARED_POOL, port=port, kind="pool", concurrency=3)

    # As a caller

    def make_params(self, tag: str, to: str, method: str) -> dict[str, Any]:
        choose = self.random.choice
        params = {"tag": tag, "parts": choose((0, 1, 4, 9, 25, contract.ENDLESS)) if method == "count" else 0,
                  "padding": choose((0, 0, 0, 100, 3000, 200_000)), "work_ms": choose((0, 0, 1, 5)),
                  "fails": self.random.random() < 0.1, "level": choose([None] * 10 + [1, "one"])}
        if params["parts"] == contract.ENDLESS:
            params["padding"] = choose((30_000, 400_000))  # so that it soon waits for room
        if self.random.random() < 0.4:
            params["via"] = choose(contract.relays_for(to, method))
        for key in "first", "second":
            if self.random.random() < 0.4:
                params[key] = Fd(os.memfd_create(contract.FILE_NAME))
        if self.random.random() < 0.1:
            params.update(choose(({"stranger": 1}, {"work_ms": "long"}, {"padding": 0.5}, {"fails": None},
                                  {"via": 7})))
        return params

    def send_one(self) -> Task:
        choose, id = self.random.choice, self.link.new_id()
        tag, to = f"{self.id}.{id}", choose(contract.SINGLES + contract.POOLS * 2 + ("lua.single",))
        how, method = choose([("stream", "count")] * 14 + [("call", "echo")] * 6 + [("post", "echo")] * 3 +
                             [("stream", "echo"), ("call", "count"), ("call", choose((None, "ehco")))])
        params, timeout_ms = self.make_params(tag, to, method), choose((-1, -1, -1, -1, 3, 40))
        self.note("send", tag=tag, by=self.id, runtime="raw", how=how, to=to, method=method,
                  kinds=contract.kinds_of(params), files=contract.inodes_in(params), parts=params["parts"],
                  fails=params["fails"], timed=timeout_ms >= 0)
        self.tags[id], self.unread[id] = tag, 0
        options = {"method": method, "timeout_ms": timeout_ms} | ({"stream": True} if how == "stream" else {})
        self.link.send(wire.POST if how == "post" else wire.CALL, id, to, options, params)
        close_files(params)
        is_endless = params["parts"] == contract.ENDLESS
        if how != "post" and (is_endless or self.random.random() < 0.2):
            self.tasks.append(self.cancel(id, choose((0, 2, 10, 50, 150))))
        pause_ms = choose((20, 100) if is_endless else (0, 0, 0, 30))
        while id in self.unread:
            if cost := self.unread[id]:
                self.unread[id] = 0
                self.link.send(wire.READ, id, cost)
            yield
            yield from sleep(pause_ms)

    def cancel(self, id: int, after_ms: int) -> Task:
        yield from sleep(after_ms)
        self.link.send(wire.CANCEL, id)

    def keep_calling(self) -> Task:
        while not self.quiet_file.exists():
            if len(self.unread) < MOST_OPEN_CALLS:
                self.tasks.append(self.send_one())
            yield from sleep(self.random.choice((0, 0, 5, 15)))
            yield
        self.note("quiet", by=self.id)

    def take_part(self, id: int, part: dict[str, Any]) -> None:
        self.note("part", tag=self.tags[id], index=part["index"], echo=part["tag"],
                  files=contract.inodes_in(part),
                  unread=self.unread.get(id) and self.unread[id] + cost_of(part))
        if id in self.unread:
            self.unread[id] += cost_of(part)
        close_files(part)

    def take_result(self, id: int, error: Any, value: Any) -> None:
        if id not in self.tags:
            if error and error["code"] not in ("disconnected", "closed", "exists"):
                self.note("error", text=str(error))
            return
        error = error or {"code": "ok"}
        self.note("end", tag=self.tags[id], code=error["code"], name=error.get("name"),
                  delivered=error.get("delivered", True), echo=value and value["tag"],
                  files=contract.inodes_in(value), text=error.get("message"))
        self.unread.pop(id, None)
        close_files(value)

    # As a callee

    def emit_parts(self, call: int, params: dict[str, Any], reply: dict[str, Any]) -> Task:
        for index in itertools.count() if params["parts"] == contract.ENDLESS else range(params["parts"]):
            part = {**(reply if contract.part_has_files(index) else {"tag": params["tag"]}), "index": index,
                    "padding": " " * params["padding"]}
            while self.emitted.get(call) and self.emitted[call] + cost_of(part) > wire.STREAM_WINDOW:
                yield
            if call not in self.emitted:
                return
            self.emitted[call] += cost_of(part)
            self.link.send(wire.PART, call, part)
            yield from sleep(params["work_ms"])

    def handle(self, number: int, call: int, method: str, params: dict[str, Any]) -> Task:
        tag, kinds, error = params["tag"], contract.kinds_of(params), None
        reply = {key: params[key] for key in ("tag", "first", "second") if key in params}
        yield from sleep(self.random.choice((0, 0, 0, 20)))  # so that a harm meets calls that are not started
        if not call or call in self.emitted:
            if call and self.reports:
                self.link.send(wire.START, call)
            self.note("ran", tag=tag, by=self.id, runtime="raw", version=self.version, method=method,
                      kinds=kinds, files=contract.inodes_in(params))
            with contextlib.suppress(TypeError):  # the checker names a bad param
                yield from sleep(params["work_ms"])
                yield from self.emit_parts(call, params, reply)
            self.note("done", tag=tag, by=self.id)
        if call and self.emitted.pop(call, None) is None:
            self.note("cancelled", tag=tag)
        if params.get("fails"):
            error, reply = {"message": "on purpose", "name": "OnPurpose"}, None
        if call:
            self.link.send(wire.RESULT, call, error, reply)
        elif self.reports:
            self.link.send(wire.FINISHED, number, 1)
        close_files(params)

    def take_frame(self, kind: int, id: int, *rest: Any) -> None:
        if kind == wire.PART:
            self.take_part(id, *rest)
        elif kind == wire.RESULT:
            self.take_result(id, *rest)
        elif kind == wire.DELIVERY:
            call, _, info, params = rest
            if call:
                self.emitted[call] = 0
            self.tasks.append(self.handle(next(self.numbers), call, info.get("method"), params))
        elif kind == wire.READ and id in self.emitted:
            self.emitted[id] -= rest[0]
        elif kind == wire.CANCEL:
            self.emitted.pop(id, None)

    def take_frames(self) -> None:
        for frame in self.link.frames():
            self.take_frame(*frame)

    def run(self) -> None:
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                self.link.take_input(0.003)
                self.take_frames()
                for task in list(self.tasks):
                    if next(task, "ended"):
                        self.tasks.remove(task)
        with contextlib.suppress(EOFError):  # a write has failed, and more may be there to read
            while True:
                self.take_frames()
                self.link.take_input(0.003)


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError, EOFError, FileNotFoundError):  # the daemon has stopped
        Peer(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])).run()
