"""Sets up each home for actors, and gives the command that runs one of the workloads in actors/ there."""

import json
from dataclasses import dataclass
from pathlib import Path

import links
from rig import ACTORS, Rig, Word, find


@dataclass(frozen=True)
class Hosted:
    command: list[Word]
    daemon_pid: int | None = None  # where the actors live, if not in the command's own process


def run_script(rig: Rig, script: str, argument: object = None) -> list[Word]:
    return [rig.product / "isoport", "run", ACTORS / script, json.dumps(argument)]


def lua_workload(rig: Rig, workload: str, count: int, size: int = 0) -> list[Word]:
    return run_script(rig, "actors.lua", {"workload": workload, "count": count, "size": size})


def lua(rig: Rig, workload: str, count: int) -> Hosted:
    return Hosted(lua_workload(rig, workload, count), links.isoport(rig).broker_pid)


def native_workload(rig: Rig, workload: str, count: int) -> list[Word]:
    argument = json.dumps({"workload": workload, "count": count})
    return [rig.product / "isoport", "run", rig.product / "tests/bench/actors.so", argument]


def native(rig: Rig, workload: str, count: int) -> Hosted:
    return Hosted(native_workload(rig, workload, count), links.isoport(rig).broker_pid)


def dart(rig: Rig, workload: str, count: int) -> Hosted:
    runtime = Path(str(find("dart"))).resolve().with_name("dartaotruntime")
    return Hosted([runtime, rig.program("actors.aot"), workload, count])


def erlang(rig: Rig, workload: str, count: int) -> Hosted:
    return Hosted(["escript", ACTORS / "actors.escript", workload, count])
