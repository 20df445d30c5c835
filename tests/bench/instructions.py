"""Counts with callgrind the instructions that isoportd and libisoport execute for each message.
docs/performance.md gives the method. It stops with status 1 at the first measurement that fails."""

import argparse
import math
import os
import re
import signal
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import hosts
from rig import PATIENCE_SECONDS, Failure, Rig, Word, make

DAEMON = "isoportd"
LIBRARY = "client/lib/.libs/libisoport.so.0"
BURST = 100  # as in actors.c and actors.lua
WARM_UP_ROUNDS = 3  # malloc's work for each message changes until the heap has been used a few times

# callgrind counts "rep movsb" once for each byte, so glibc is told to copy and fill with vectors instead.
TUNABLES = ":".join(f"glibc.cpu.x86_rep_{name}_threshold=0x7fffffff" for name in ("movsb", "stosb"))

# Runs a load of the given length with the command prefix for clients, and returns how many operations it did.
Load = Callable[[Rig, int, list[Word]], int]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    load: Load
    length: int
    rounds: int = 5
    transport: str = "socket"
    script: str | None = None  # runs in the daemon throughout
    counts_library: bool = False


@dataclass(frozen=True)
class Count:
    instructions: float  # for each operation
    profile: bytes


Rows = dict[str, list[Count]]  # the rounds of each row of the table


def run_actors(workload: str, native: bool, rig: Rig, length: int, prefix: list[Word]) -> int:
    rig.run(*(hosts.native_workload(rig, workload, length) if native
              else hosts.lua_workload(rig, workload, length)))
    warm_up = length // 10 + 1
    return (warm_up + length) * (BURST if workload == "bursts" else 1)


def run_lockstep(mode: str, receivers: int, batch: int, size: int, rig: Rig, length: int,
                 prefix: list[Word]) -> int:
    rig.run(*prefix, rig.program("lockstep"), mode, receivers, length, batch, size)
    return length * batch * (receivers if mode == "topic" else 1)


def run_service(mode: str, where: str, rig: Rig, length: int, prefix: list[Word]) -> int:
    address = rig.environment["ISOPORT_SOCKET"]
    rig.run(*prefix, rig.program("services-isoport"), address, where, mode, length, 0)
    return length // 10 + 1 + length


def actors(workload: str, native: bool) -> Load:
    return partial(run_actors, workload, native)


def processes(mode: str, receivers: int = 1, batch: int = BURST, size: int = 64) -> Load:
    return partial(run_lockstep, mode, receivers, batch, size)


POSTS, CALLS = processes("post"), processes("call", batch=1)
WORKLOADS = [
    Workload("native_post", "A post between native isolates", actors("bursts", native=True), 20),
    Workload("native_round_trip", "A round trip between them", actors("round_trip", native=True), 1000),
    Workload("native_spawn", "A native isolate, from spawn to end", actors("spawn", native=True), 300),
    # Each Lua isolate has its own hash seed, which moves a count by up to 1%, so these take more rounds.
    Workload("lua_post", "A post between Lua isolates", actors("bursts", native=False), 5, rounds=21),
    Workload("lua_round_trip", "A round trip between them", actors("round_trip", native=False), 250,
             rounds=21),
    Workload("socket_post", "A post between processes, over the socket", POSTS, 40),
    Workload("socket_call", "A call between them", CALLS, 400),
    Workload("shm_post", "A post between processes, over shared memory", POSTS, 40, transport="shm"),
    Workload("shm_call", "A call between them", CALLS, 400, transport="shm"),
    Workload("call_lua", "A process calls a Lua isolate", processes("call", 0, batch=1), 400,
             script="echo.lua"),
    Workload("pool_post", "A post to a pool of 4 processes", processes("pool", 4), 30),
    Workload("topic_post", "A delivery from a topic of 4 processes", processes("topic", 4), 15),
    Workload("topic_post_4k", "The same with 4 KiB", processes("topic", 4, batch=10, size=4096), 50),
    Workload("library_post", "libisoport's part of socket_post", POSTS, 40, rounds=2, counts_library=True),
    Workload("library_call", "libisoport's part of socket_call", CALLS, 400, rounds=2, counts_library=True),
    # These come last, since --against may name a build without methods.
    Workload("plain_call", "A call between processes with three params and no method",
             partial(run_service, "plain", "process"), 400),
    Workload("method_call", "The same with a method", partial(run_service, "method", "process"), 400),
    Workload("plain_call_lua", "plain_call to a Lua isolate", partial(run_service, "plain", "running"), 400,
             script="service.lua"),
    Workload("method_call_lua", "The same with a method", partial(run_service, "method", "running"), 400,
             script="service.lua"),
]


def with_fake_clock(rig: Rig, *libraries: Path) -> list[Word]:
    preload = ":".join(map(str, (rig.program("fake-clock.so"), *libraries)))
    return ["env", f"LD_PRELOAD={preload}", "LD_BIND_NOW=1", f"GLIBC_TUNABLES={TUNABLES}"]


def callgrind(output: Path, option: str) -> list[Word]:
    return ["valgrind", "--quiet", "--tool=callgrind", "--vgdb=no", f"--callgrind-out-file={output}", option]


def total(profile: bytes) -> int | None:
    """The instructions in a profile, or None if callgrind has not finished writing it."""
    match = re.search(rb"\ntotals: (\d+)\n", profile[-100:])
    return int(match[1]) if match else None


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"{what} within {PATIENCE_SECONDS} s")
        time.sleep(0.003)


def is_asleep(pid: int) -> bool:
    states = {(thread / "stat").read_text().rpartition(") ")[2][0]
              for thread in Path(f"/proc/{pid}/task").iterdir()}
    if "Z" in states:
        raise Failure("the daemon has ended")
    return states == {"S"}


def start_daemon(rig: Rig, build: Path, workload: Workload, *prefix: Word) -> int:
    path = rig.folder / "isoport"
    rig.environment |= {"ISOPORT_SOCKET": str(path), "ISOPORT_TRANSPORT": workload.transport}
    pid = rig.start_unix_server(path, *with_fake_clock(rig), *prefix, build / DAEMON, "--workers", 1)
    if workload.script:
        rig.start_resident(*hosts.run_script(rig, workload.script))
    return pid


def count_daemon(rig: Rig, build: Path, workload: Workload, rounds: int) -> Rows:
    """Each round subtracts a short run from a long one, which cancels the cost of starting and ending."""
    output = rig.folder / "callgrind"
    pid = start_daemon(rig, build, workload, *callgrind(output, "--dump-before=dump_counts"))
    dumps = 0

    def run(length: int) -> tuple[int, int, bytes]:
        nonlocal dumps
        operations = workload.load(rig, length, with_fake_clock(rig, build / LIBRARY))
        wait_until(lambda: is_asleep(pid), "the daemon did not go idle")
        os.kill(pid, signal.SIGPROF)
        dumps += 1
        dump = output.with_suffix(f".{dumps}")
        wait_until(lambda: is_asleep(pid) and dump.exists() and total(dump.read_bytes()) is not None,
                   "callgrind wrote no counts")
        # The summary includes earlier dumps. Without it, callgrind_annotate's percentages are of the totals.
        profile = re.sub(rb"\nsummary: \d+", b"", dump.read_bytes())
        return operations, total(profile) or 0, profile

    short = rig.scaled(workload.length // 5)
    long = short + rig.scaled(workload.length)
    counts = []
    for _ in range(WARM_UP_ROUNDS + rounds):
        few_operations, few_instructions, _ = run(short)
        operations, instructions, profile = run(long)
        counts.append(Count((instructions - few_instructions) / (operations - few_operations), profile))
    return {workload.name: counts[WARM_UP_ROUNDS:]}


def count_library(rig: Rig, build: Path, workload: Workload, rounds: int) -> Rows:
    """Counts only inside the clients' loops, so there is no start or end to subtract."""
    start_daemon(rig, build, workload)
    prefix = with_fake_clock(rig, build / LIBRARY) + callgrind(rig.folder / "callgrind.%p",
                                                               "--toggle-collect=counted_*")
    rows: Rows = {f"{workload.name}.sender": [], f"{workload.name}.receiver": []}
    for _ in range(rounds):
        operations = workload.load(rig, rig.scaled(workload.length), prefix)
        for path in list(rig.folder.glob("callgrind.*")):
            profile = path.read_bytes()
            path.unlink()
            side = "receiver" if b"counted_receive" in profile else "sender"
            rows[f"{workload.name}.{side}"].append(Count((total(profile) or 0) / operations, profile))
    if any(sum(count.instructions > 0 for count in counts) != rounds for counts in rows.values()):
        raise Failure("callgrind did not count both the sender and the receiver")
    return rows


def take_processor(processors: SimpleQueue[int]) -> None:
    """Confines this thread, and so all that it starts, to one processor. With SCHED_BATCH a thread that wakes
    does not preempt its waker, so the threads of a measurement take turns in the same order on every run."""
    os.sched_setaffinity(0, {processors.get()})
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def measure(options: argparse.Namespace, workload: Workload, build: Path) -> Rows:
    count = count_library if workload.counts_library else count_daemon
    with Rig(options.build, options.scale, build) as rig:
        rows = count(rig, build, workload, options.rounds or workload.rounds)
    return rows


def report(options: argparse.Namespace, results: list[Rows]) -> None:
    """Prints the rows of one workload. `results` has those of this build, then those of --against."""
    for name in results[0]:
        line, medians = f"{name:24}", []
        for rows, suffix in zip(results, ("", ".against")):
            values = [count.instructions for count in rows[name]]
            median = statistics.median_low(values)
            medians.append(median)
            line += f"{median:12,.0f}{(max(values) - min(values)) / median:8.2%}"
            if options.profile:
                (options.profile / f"{name}{suffix}.callgrind").write_bytes(
                    rows[name][values.index(median)].profile)
        print(line + (f"{medians[0] / medians[1] - 1:+9.2%}" if options.against else ""), flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench --instructions", description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="workloads:\n" + "\n".join(f"  {each.name:<20}{each.title}" for each in WORKLOADS))
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    add("--against", type=Path, metavar="FOLDER", help="also counts this build, and prints the change")
    add("--profile", type=Path, metavar="FOLDER", help="keeps a callgrind file for each row here")
    add("--rounds", type=int, metavar="N", help="measurements of each workload (default: from 2 to 21)")
    add("--scale", type=float, default=1, metavar="X", help="multiplies every run's length (default 1)")
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    if (options.rounds is not None and options.rounds < 1) or not 0 < options.scale < math.inf:
        parser.error("--rounds and --scale must be above 0")
    for name in options.workloads:
        if name not in (workload.name for workload in WORKLOADS):
            parser.error(f"no workload is called {name!r}; --help lists them")
    options.build = options.build.resolve()
    options.builds = [options.build, *([options.against.resolve()] if options.against else [])]
    for path in (build / part for build in options.builds for part in (DAEMON, LIBRARY, "isoport")):
        if not path.exists():
            parser.error(f"there is no {path}; give a folder in which isoport has been built")
    return options


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that no daemon is left running
    make(options.build, ["fake-clock.so", "lockstep", "services-isoport"])
    for build in options.builds:
        make(build, ["actors.so"])  # a daemon refuses a module that is built for a later one
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)

    processors: SimpleQueue[int] = SimpleQueue()
    for processor in os.sched_getaffinity(0):
        processors.put(processor)
    executor = ThreadPoolExecutor(processors.qsize(), initializer=take_processor, initargs=(processors,))
    print(f"{'workload':24}{'instructions':>12}{'spread':>8}"
          + (f"{'against':>12}{'spread':>8}{'change':>9}" if options.against else ""), flush=True)
    try:
        jobs: dict[str, list[Future[Rows]]] = {
            workload.name: [executor.submit(measure, options, workload, build) for build in options.builds]
            for workload in WORKLOADS if workload.name in options.workloads or not options.workloads}
        for name, futures in jobs.items():
            report(options, [future.result() for future in futures])
    except Failure as failure:
        print(f"{name} failed: {failure}", file=sys.stderr)
        return 1
    finally:
        executor.shutdown(cancel_futures=True)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
