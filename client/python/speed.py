"""Prints the client's messages a second. Needs a running daemon, and the right to spawn."""

import asyncio
import threading
import time
from typing import Any, Awaitable, Callable

import isoport

ECHO = """
local iso = require "isoport"
iso.register("python.speed", iso.port(function(value) return value end))
iso.register("python.source", iso.port(function(order)
    for _ = 1, order.count do
        iso.send(order.to, order.message)
    end
end))
iso.serve("python.service", { methods = {
    echo = { params = { data = "bytes" }, handler = function(p) return p.data end },
    copies = { params = { data = "bytes", count = "integer" }, streams = true, handler = function(p)
        for _ = 1, p.count do
            iso.emit(p.data)
        end
    end },
} })
"""
NAME, MESSAGE = "python.speed", b"x" * 64
SERVICE = "python.service"
ROUND_TRIPS, STREAMED, TASKS = 10_000, 100_000, 100


def report(what: str, count: int, started: float) -> None:
    print(f"{what:34}{count / (time.perf_counter() - started):10,.0f} a second")


def measure_blocking(client: isoport.Client) -> None:
    def measure(what: str, count: int, send: Callable[[], Any]) -> None:
        started = time.perf_counter()
        for _ in range(count):
            send()
        client.flush()
        report(f"blocking {what}", count, started)

    measure("calls", ROUND_TRIPS, lambda: client.call(NAME, MESSAGE))
    measure("method calls", ROUND_TRIPS, lambda: client.call_method(SERVICE, "echo", {"data": MESSAGE}))
    measure("confirmed posts", ROUND_TRIPS, lambda: client.post(NAME, MESSAGE))
    measure("streamed posts", STREAMED, lambda: client.post(NAME, MESSAGE, confirm=False))

    order(client, client.open_port(), STREAMED)
    measure("received posts", STREAMED, client.receive)
    parts = client.stream(SERVICE, "copies", {"data": MESSAGE, "count": STREAMED})
    measure("parts read", STREAMED, parts.__next__)


def order(client: isoport.Client, to: isoport.Address, count: int) -> None:
    client.post("python.source", {"to": to, "count": count, "message": MESSAGE})


def measure_pool(owner: isoport.Client, concurrency: int) -> None:
    handled = 0

    def work(_: object) -> None:
        nonlocal handled
        handled += 1
        if handled == ROUND_TRIPS:
            worker.close()

    with isoport.connect() as worker:
        serving = threading.Thread(target=worker.serve, args=("python.pool", work),
                                   kwargs={"kind": "pool", "concurrency": concurrency})
        serving.start()
        owner.lookup("python.pool", wait=5)
        started = time.perf_counter()
        order(owner, "python.pool", ROUND_TRIPS)
        serving.join()
        report(f"blocking pool posts, {concurrency} at once", ROUND_TRIPS, started)


async def measure_asyncio(owner: isoport.Client) -> None:
    async def measure(what: str, count: int, send: Callable[[], Awaitable[Any]], tasks: int = 1) -> None:
        async def repeat() -> None:
            for _ in range(count // tasks):
                await send()

        started = time.perf_counter()
        await asyncio.gather(*(repeat() for _ in range(tasks)))
        await client.flush()
        report(f"asyncio {what}", count, started)

    async with isoport.connect_async() as client:
        await measure("calls", ROUND_TRIPS, lambda: client.call(NAME, MESSAGE))
        await measure(f"calls, {TASKS} at once", ROUND_TRIPS, lambda: client.call(NAME, MESSAGE), TASKS)
        await measure("method calls", ROUND_TRIPS,
                      lambda: client.call_method(SERVICE, "echo", {"data": MESSAGE}))
        await measure("confirmed posts", ROUND_TRIPS, lambda: client.post(NAME, MESSAGE))
        await measure("streamed posts", STREAMED, lambda: client.post(NAME, MESSAGE, confirm=False))
        order(owner, await client.open_port(), STREAMED)
        await measure("received posts", STREAMED, client.receive)
        parts = client.stream(SERVICE, "copies", {"data": MESSAGE, "count": STREAMED})
        await measure("parts read", STREAMED, parts.__anext__)


if __name__ == "__main__":
    with isoport.connect() as owner:
        owner.request("spawn", path="/echo.lua", source=ECHO, linked=True)
        measure_blocking(owner)
        measure_pool(owner, 1)
        measure_pool(owner, 100)
        asyncio.run(measure_asyncio(owner))
