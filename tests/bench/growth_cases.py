"""What growth.py measures. A case does one step to N things, and then yields the step's name, or "" for a
step that only prepares the next. Each step ends with the proof that the daemon has done it."""

import socket
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wire
from rig import PATIENCE_SECONDS, Failure, Rig
from wire import CALL, FOREVER, POST, REQUEST, RESULT

BATCH = 500  # frames in a write, whatever N is, so that both sizes pay alike for wake-ups

Steps = Iterator[str]


def expect(actual: Any, expected: Any) -> None:
    if actual != expected:
        raise Failure(f"expected {expected!r:.200}, and got {actual!r:.200}")


def batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    whole = list(items)
    return (whole[start:start + BATCH] for start in range(0, len(whole), BATCH))


class Client(wire.Client):
    port: int

    def start_all(self, kind: int, frames: Iterable[tuple[Any, ...]]) -> list[int]:
        """Returns when the daemon has read them all."""
        ids = []
        for batch in batches(frames):
            ids += [self.new_id() for _ in batch]
            self.write(b"".join(wire.frame(kind, id, *rest) for id, rest in zip(ids[-len(batch):], batch)))
            self.result(self.start_request("lookup", name="none"))  # not sync, which waits for what waits
        return ids

    def values(self, ids: list[int]) -> list[Any]:
        return [self.value(id) for id in ids]

    def request_all(self, method: str, params: Iterable[dict[str, Any]]) -> list[Any]:
        return self.values(self.start_all(REQUEST, ((method, each) for each in params)))

    def open_all(self, count: int) -> list[int]:
        return self.request_all("open", [{}] * count)

    def close_all(self, ports: Iterable[int]) -> None:
        self.request_all("close", ({"port": port} for port in ports))

    def receive_all(self, count: int) -> list[wire.Delivery]:
        return [self.receive() for _ in range(count)]

    def expect_errors(self, ids: list[int], code: str) -> None:
        expect({self.result(id).code for id in ids}, {code})

    def fill(self, port: int) -> int:
        """Gives the number of posts that it took."""
        accepted = 0
        while not self.result(self.start_post(port, None, timeout_ms=0)).error:
            accepted += 1
        return accepted

    def spawn(self, source: str, **params: Any) -> Any:
        return self.request("spawn", path="/growth.lua", source='local iso = require "isoport" ' + source,
                            **params)


class Site:
    def __init__(self, rig: Rig, path: Path) -> None:
        self.rig, self.path = rig, path
        self.observer = self.connect()
        self.memory_at_start = self.memory()

    def connect(self) -> Client:
        client = Client(str(self.path), transport="socket")
        self.rig.callback(client.close)
        client.socket.settimeout(PATIENCE_SECONDS)
        client.port = client.open()
        return client

    def memory(self) -> int:
        return int(self.observer.request("status")["memory"])

    def wait_until_freed(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.memory() > self.memory_at_start + (64 << 10):
            if time.monotonic() > deadline:
                raise Failure("the daemon's memory did not come back")
            time.sleep(0.02)

    def disconnect(self, *clients: Client) -> None:
        for client in clients:
            client.socket.shutdown(socket.SHUT_WR)
            while client.socket.recv(1 << 16):
                pass
        self.wait_until_freed()


def isolates(site: Site, count: int) -> Steps:
    client = site.connect()
    source = 'local iso = require "isoport" iso.register(..., iso.port(function(m) return m end))'
    handles = client.request_all("spawn", ({"path": "/growth.lua", "source": source, "message": f"echo{n}"}
                                           for n in range(count)))
    yield "spawn"
    expect(client.values(client.start_all(CALL, ((f"echo{n}", None, n) for n in range(count)))),
           list(range(count)))
    yield "call"
    client.request_all("kill", ({"isolate": handle["control_port"], "priority": "immediate",
                                 "capability": handle["terminate_capability"]} for handle in handles))
    site.wait_until_freed()
    yield "kill"


def waiting_chain(site: Site, count: int) -> Steps:
    """A pipeline that backs up from its end: each isolate waits for room at one that waits itself."""
    client = site.connect()
    client.spawn("""
        local function stage(parent)
          local iso = require "isoport"
          parent:send(iso.port(function(next)
            while iso.try_send(next, ("x"):rep(1000)) do end
            parent:send()
            next:send(("x"):rep(1000))
          end))
        end
        local inbox, stages = iso.port(), {[0] = iso.port()}
        iso.register("chain", iso.port(function(count)
          for n = #stages + 1, count do
            iso.spawn(stage, inbox)
            stages[n] = inbox:receive()
          end
          for n = 1, count == 0 and #stages or 0 do
            stages[n]:send(stages[n - 1])
            inbox:receive()
          end
        end))
        local sink = iso.port()
        iso.spawn(function() sink:send(require("isoport").port()) end)
        stages[0] = sink:receive()
    """)
    client.call("chain", count)
    yield ""
    client.call("chain", 0)
    yield "wait"


def ports(site: Site, count: int) -> Steps:
    client = site.connect()
    opened = client.open_all(count)
    yield "open"
    client.values(client.start_all(POST, ((port, None, None) for port in opened)))
    expect([delivery.port for delivery in client.receive_all(count)], opened)
    yield "post"
    client.close_all(opened)
    yield "close"
    client.open_all(count)
    yield ""
    site.disconnect(client)
    yield "disconnect"


def names(site: Site, count: int) -> Steps:
    """They differ only in the middle, in pairs of letters that unkeyed multiplying hashes take for equal."""
    client = site.connect()
    texts = ["x" * 40 + f"{n:017b}".replace("0", "Ez").replace("1", "FY") + "x" * 40 for n in range(count)]
    client.request_all("register", ({"name": text, "port": client.port} for text in texts))
    yield "register"
    expect(set(client.request_all("lookup", ({"name": text} for text in texts))), {client.port})
    yield "look up"
    client.request_all("unregister", ({"name": text} for text in texts))
    yield "unregister"


def colliding_keys(site: Site, count: int) -> Steps:
    """One message to a script, of numbers that fall on one chain of a Lua table of that size."""
    client = site.connect()
    client.spawn('iso.register("echo", iso.port(function(m) return m end))')
    chains = (1 << (count - 1).bit_length()) - 1
    numbers = range(1, count * chains, chains)
    yield ""
    for step, message in (("map", dict.fromkeys(numbers, 0)), ("ports", list(map(wire.port_value, numbers)))):
        expect(client.call("echo", message), message)
        yield step


def timers(site: Site, count: int) -> Steps:
    client = site.connect()
    client.spawn("""
        local timers, steps = {}, {}
        function steps.set(count)
          for n = 1, count do timers[n] = iso.timer(3600000 + math.random(count), print) end
        end
        function steps.fire(count)
          local done, left = iso.completer(), count
          local function fire() left = left - 1 if left == 0 then done:complete() end end
          for _ = 1, count do iso.timer(math.random(), fire) end
          done.future:await()
        end
        function steps.cancel(count)
          for n = 1, count do timers[n]:cancel() end
        end
        iso.register("timers", iso.port(function(m) steps[m[1]](m[2]) end))
    """)
    yield ""
    for step in ("set", "fire", "cancel"):
        client.call("timers", [step, count])
        yield step


def lookups(site: Site, count: int) -> Steps:
    """Half wait for one name, and half for a name each."""
    client, holder = site.connect(), site.connect()

    def wait(prefix: str) -> list[int]:
        return client.start_all(REQUEST, (("lookup", {"name": f"{prefix}{n % 2 * n}", "wait_ms": 3600000 - n})
                                          for n in range(count)))

    ids = wait("early")
    yield "wait"
    holder.request_all("register", ({"name": f"early{n}", "port": holder.port}
                                    for n in (0, *range(1, count, 2))))
    expect(set(client.values(ids)), {holder.port})
    yield "find"
    holder.close_all([holder.port])
    wait("never")
    yield ""
    site.disconnect(client)
    yield "disconnect"


def watches(site: Site, count: int) -> Steps:
    """Half have one subject, and half one listener."""
    client, holder = site.connect(), site.connect()
    subjects, listeners = holder.open_all(count // 2), client.open_all(count // 2)
    pairs = [{"port": port, "listener": client.port} for port in subjects]
    pairs += [{"port": holder.port, "listener": port} for port in listeners]
    yield ""
    client.request_all("watch", pairs)
    yield "watch"
    client.request_all("unwatch", pairs)
    yield "unwatch"
    client.request_all("watch", pairs)
    yield ""
    holder.close_all([*subjects, holder.port])
    client.receive_all(len(pairs))
    yield "notify"


def senders(site: Site, count: int) -> Steps:
    """Posts that wait for room in one mailbox, each for a port of its own."""
    client, holder = site.connect(), site.connect()
    opened = holder.open_all(count)

    def block() -> int:
        holder.request("throttle", on=True)
        return client.fill(holder.port)

    def line_up(timeout_ms: Callable[[int], int]) -> list[int]:
        return client.start_all(POST, ((port, {"timeout_ms": timeout_ms(n)}, None)
                                       for n, port in enumerate(opened)))

    queued = block()
    yield ""
    ids = line_up(lambda n: FOREVER)
    yield "wait"
    holder.request("throttle", on=False)
    holder.receive_all(queued + count)
    client.values(ids)
    yield "admit"
    block()
    yield ""
    # Ten times as many expire over ten times as long, so that the line is long and shortens steadily.
    client.expect_errors(line_up(lambda n: 1 + n // 10), "full")
    yield "expire"
    ids = line_up(lambda n: FOREVER)
    yield ""
    holder.close_all(reversed(opened))
    client.expect_errors(ids, "closed")
    yield "close"


def pool_calls(site: Site, count: int) -> Steps:
    client, member = site.connect(), site.connect()
    member.request("register", name="jobs", port=member.port, kind="pool", concurrency=BATCH)
    ids = client.start_all(CALL, (("jobs", None, n) for n in range(count)))
    yield "queue"
    for batch in batches(ids):
        member.write(b"".join(wire.frame(RESULT, call.call, None, call.message)
                              for call in member.receive_all(len(batch))))
    expect(client.values(ids), list(range(count)))
    yield "answer"
    ids = client.start_all(CALL, (("jobs", None, n) for n in range(count)))
    yield ""
    member.close_all([member.port])
    client.expect_errors(ids, "closed")
    yield "close"


def pool_members(site: Site, count: int) -> Steps:
    """Two clients have half each, and the later one leaves first."""
    clients = [site.connect(), site.connect()]
    opened = [client.open_all(count // 2) for client in clients]
    yield ""
    for client, own in zip(clients, opened):
        client.request_all("register", ({"name": "pool", "port": port, "kind": "pool"} for port in own))
    yield "join"
    site.observer.values(site.observer.start_all(POST, [("pool", None, None)] * count))
    yield "post"
    for client in reversed(clients):
        client.request("unregister", name="pool")
    yield "leave"


def clients(site: Site, count: int) -> Steps:
    crowd = [site.connect() for _ in range(count)]
    yield "connect"
    for client in crowd:
        client.request("register", name="news", port=client.port, kind="topic")
    site.observer.post("news", 1)
    expect({client.receive().message for client in crowd}, {1})
    for client in reversed(crowd):
        client.request("unregister", name="news")
    yield "subscribe"
    site.disconnect(*crowd)
    yield "disconnect"


@dataclass(frozen=True)
class Case:
    steps: Callable[[Site, int], Steps]
    count: int
    mailbox_size: str = "64MiB"


CASES = {case.steps.__name__: case for case in (
    Case(isolates, 2000), Case(ports, 9000), Case(names, 9000), Case(timers, 9000), Case(lookups, 9000),
    Case(watches, 9000), Case(senders, 4000, "64KiB"), Case(waiting_chain, 2000, "4KiB"),
    Case(pool_calls, 9000), Case(pool_members, 4000), Case(clients, 1000), Case(colliding_keys, 8000))}
