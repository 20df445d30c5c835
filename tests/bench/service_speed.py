"""Measurements of methods, streams and descriptors. Each takes a fresh rig, and gives one sample."""

import json
import os

import hosts
import links
from measure import Connect, latency
from rig import Rig
from table import Sample


def isoport_on_own_core(rig: Rig) -> links.Link:
    """Pins the daemon to one core, and what the rig starts later to the others. On 2 cores, a round trip
    over shared memory nearly doubles if the daemon shares its core, which would hide what a method costs."""
    link = links.isoport(rig)
    first, *others = cores = sorted(os.sched_getaffinity(0))
    if others:
        for thread in os.listdir(f"/proc/{link.broker_pid}/task"):
            os.sched_setaffinity(int(thread), {first})
        os.sched_setaffinity(0, others)
        rig.callback(os.sched_setaffinity, 0, cores)
    return link


def use_service(rig: Rig, connect: Connect, mode: str, count: int, in_lua: bool,
                size: int = 0) -> dict[str, float]:
    link = connect(rig)
    if in_lua:
        rig.start_resident(*hosts.run_script(rig, "service.lua"))
    result: dict[str, float] = json.loads(
        rig.run(rig.program(f"services-{link.program}"), link.address, "running" if in_lua else "process",
                mode, rig.scaled(count), size))
    return result


def call(rig: Rig, connect: Connect, mode: str, count: int, in_lua: bool = False) -> Sample:
    return latency(use_service(rig, connect, mode, count, in_lua))


def stream(rig: Rig, connect: Connect, mode: str, count: int, in_lua: bool = False) -> Sample:
    return Sample(rig.scaled(count) / use_service(rig, connect, mode, count, in_lua)["seconds"] / 1e6)


def frame(rig: Rig, connect: Connect, count: int, size: int) -> Sample:
    return latency(use_service(rig, connect, "frame", count, False, size))
