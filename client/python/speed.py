"""Prints the client's calls and posts a second. Needs a running daemon, and the right to spawn."""

import asyncio
import time
from typing import Any, Awaitable, Callable

import isoport

ECHO = """
local iso = require "isoport"
iso.register("python.speed", iso.port(function(value) return value end))
"""
NAME, MESSAGE = "python.speed", b"x" * 64
ROUND_TRIPS, STREAMED, TASKS = 10_000, 100_000, 100


def report(what: str, count: int, started: float) -> None:
    print(f"{what:32}{count / (time.perf_counter() - started):10,.0f} a second")


def measure_blocking(client: isoport.Client) -> None:
    def measure(what: str, count: int, send: Callable[[], Any]) -> None:
        started = time.perf_counter()
        for _ in range(count):
            send()
        client.flush()
        report(f"blocking {what}", count, started)

    measure("calls", ROUND_TRIPS, lambda: client.call(NAME, MESSAGE))
    measure("confirmed posts", ROUND_TRIPS, lambda: client.post(NAME, MESSAGE))
    measure("streamed posts", STREAMED, lambda: client.post(NAME, MESSAGE, confirm=False))


async def measure_asyncio() -> None:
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
        await measure("confirmed posts", ROUND_TRIPS, lambda: client.post(NAME, MESSAGE))
        await measure("streamed posts", STREAMED, lambda: client.post(NAME, MESSAGE, confirm=False))


if __name__ == "__main__":
    with isoport.connect() as owner:
        owner.request("spawn", path="/echo.lua", source=ECHO, linked=True)
        measure_blocking(owner)
        asyncio.run(measure_asyncio())
