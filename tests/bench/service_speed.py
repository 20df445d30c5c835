"""Measurements of methods, streams and descriptors. Each takes a fresh rig, and gives one sample."""

import json

import hosts
from measure import Connect, latency
from rig import Rig
from table import Sample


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
