"""Measures isoport and each installed peer in turn, round after round. The exit status is 1 if a
measurement failed; a missed target does not change it."""

import argparse
import math
import resource
import signal
import sys
from pathlib import Path

import chart
import report
from rig import PEERS, Failure, Rig, make_programs
from table import Result, Sample, Summary, Workload
from workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="workloads:\n" + "\n".join(f"  {each.name:<20}{each.title}" for each in WORKLOADS))
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    add("--rounds", type=int, default=5, metavar="N", help="measurements of each contender (default 5)")
    add("--scale", type=float, default=1, metavar="X", help="multiplies every count (default 1)")
    add("--peers", metavar="A,B", help=f"only these, or '' for none, of: {', '.join(PEERS)}")
    add("--json", type=Path, metavar="FILE", help="default: results.json in the build folder")
    add("--chart", type=Path, metavar="FILE", help="default: results.svg in the build folder")
    add("--install-peers", action="store_true", help="first install Debian's packages of the peers")
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    if arguments.rounds < 1 or not 0 < arguments.scale < math.inf:
        parser.error("--rounds and --scale must be above 0")
    for name in arguments.workloads:
        if name not in (workload.name for workload in WORKLOADS):
            parser.error(f"no workload is called {name!r}; --help lists them")
    arguments.peers = list(PEERS if arguments.peers is None else filter(None, arguments.peers.split(",")))
    for name in arguments.peers:
        if name not in PEERS:
            parser.error(f"no peer is called {name!r}; there are {', '.join(PEERS)}")
    arguments.build = arguments.build.resolve()
    return arguments


def needed_peer(contender: str) -> str | None:
    peer = "nats" if contender == "isoport cluster" else contender.split()[0]
    return peer if peer in PEERS else None


def run(workload: Workload, peers: list[str], build: Path, rounds: int, scale: float) -> Result:
    names = [name for name in workload.contenders if needed_peer(name) in (None, *peers)]
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    failures: dict[str, str] = {}
    for _ in range(rounds if names else 0):
        for name in (name for name in names if name not in failures):
            try:
                with Rig(build, scale) as rig:
                    samples[name].append(workload.contenders[name](rig))
            except Failure as failure:
                failures[name] = str(failure)
        names.append(names.pop(0))  # so that nobody always goes first

    summaries = {name: Summary.of(taken) for name, taken in samples.items() if name not in failures}
    verdicts = [target.judge(summaries, workload.unit) for target in workload.targets]
    return Result(workload.name, workload.title, workload.unit, summaries, failures, verdicts)


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that no broker is left running
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for the crowd of clients

    chosen = [each for each in WORKLOADS if each.name in arguments.workloads or not arguments.workloads]
    needed = {needed_peer(name) for workload in chosen for name in workload.contenders}
    wanted = [peer for peer in arguments.peers if peer in needed]
    peers = [peer for peer in wanted if PEERS[peer].installed()]
    if absent := [peer for peer in wanted if peer not in peers]:
        print(f"Not installed, so left out: {', '.join(absent)}. --install-peers installs all but dart.")
    make_programs(arguments.build, peers)

    print(f"{report.machine()}; rounds: {arguments.rounds}; scale: {arguments.scale:g}\n", flush=True)
    results = []
    for workload in chosen:
        results.append(run(workload, peers, arguments.build, arguments.rounds, arguments.scale))
        print(report.as_text(results[-1]), flush=True)

    json_path = arguments.json or arguments.build / "results.json"
    chart_path = arguments.chart or arguments.build / "results.svg"
    json_path.write_text(report.as_json(results, arguments.rounds, arguments.scale), encoding="utf-8")
    chart_path.write_text(chart.as_svg(results), encoding="utf-8")
    print(f"Wrote {json_path} and {chart_path}")
    return 1 if any(result.failures for result in results) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
