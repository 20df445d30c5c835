#!/usr/bin/python3
"""Whether ten times as many of a thing cost the daemon ten times the CPU time, and not a hundred."""

import argparse
import ctypes
import resource
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "system/support"))  # for the raw client

from growth_cases import CASES, Case, Site  # noqa: E402
from rig import Rig  # noqa: E402

FACTOR = 10
SUSPECT_RATIO = 30  # halfway to quadratic, on a logarithmic scale


def cpu_clock(pid: int) -> int:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(pid)
    return clock.value


def measure(build: Path, case: Case, count: int) -> dict[str, float]:
    """The CPU seconds of a new daemon, for each step of the case."""
    seconds = {}
    with Rig(build, 1) as rig:
        path = rig.folder / "isoport.sock"
        clock = cpu_clock(rig.start_unix_server(
            path, build / "isoportd", "--socket", path, "--limit", "mailbox_size=" + case.mailbox_size,
            "--limit", "send_timeout=1h", "--limit", "call_timeout=1h"))
        began = time.clock_gettime(clock)
        for step in case.steps(Site(rig, path), count):
            ended = time.clock_gettime(clock)
            if step:
                seconds[step] = ended - began
            began = ended
    return seconds


def report(build: Path, name: str, rounds: int, scale: float) -> None:
    case = CASES[name]
    count = max(1, round(case.count * scale))
    runs = [(measure(build, case, count), measure(build, case, FACTOR * count)) for _ in range(rounds)]
    for step in runs[0][0]:
        few, many = (sorted(run[side][step] for run in runs)[rounds // 2] for side in (0, 1))
        verdict = "  grows too fast" if many / few > SUSPECT_RATIO else ""
        print(f"{name:16}{step:12}{count:7}{few * 1000:10.2f}{many * 1000:11.2f}{many / few:7.1f}{verdict}",
              flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench --growth", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5, help="measurements at each size (default 5)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every N")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; the cases are: {', '.join(CASES)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    print(f"{'case':16}{'step':12}{'N':>7}{'ms at N':>10}{'ms at 10N':>11}{'ratio':>7}")
    for name in options.cases or CASES:
        report(options.build.resolve(), name, options.rounds, options.scale)


if __name__ == "__main__":
    main()
