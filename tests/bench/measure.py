"""The measurements. Each takes a fresh rig, then its own parameters, and gives one sample."""

import ctypes
import json
import os
import re
import socket
import time
from collections.abc import Callable
from pathlib import Path

import hosts
import links
from hosts import Hosted
from links import Link
from rig import ACTORS, PATIENCE_SECONDS, Failure, Rig
from table import Sample

Connect = Callable[[Rig], Link]
Host = Callable[[Rig, str, int], Hosted]

MIB = 1 << 20


def exchange(rig: Rig, link: Link, mode: str, count: int, size: int = 64,
             interval_us: int = 0) -> dict[str, float]:
    result: dict[str, float] = json.loads(
        rig.run(rig.program(link.program), link.address, mode, rig.scaled(count), size, interval_us))
    return result


def latency(result: dict[str, float]) -> Sample:
    return Sample(result["median_us"], result["p99_us"])


def status_numbers(process: Path, field: str) -> int:
    """The sum of the fields of a /proc status file whose names end with `field`."""
    return sum(map(int, re.findall(rf"{field}:\s+(\d+)", (process / "status").read_text())))


def cpu_seconds(pid: int) -> float:
    # Finer than /proc/PID/stat, and it includes threads that have ended.
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise Failure(f"process {pid} has no CPU clock")
    return time.clock_gettime(clock.value)


# Ways to connect, under a load or with company.

def with_busy_cores(connect: Connect) -> Connect:
    def connect_busy(rig: Rig) -> Link:
        link = connect(rig)
        for _ in os.sched_getaffinity(0):
            rig.start_resident("sh", "-c", "echo ready; while :; do :; done")
        return link
    return connect_busy


def crowded_isoport(rig: Rig) -> Link:
    link = links.isoport(rig)
    rig.start_resident(*hosts.lua_workload(rig, "idle", rig.scaled(100_000)))
    rig.start_resident(rig.program("idle-clients"), rig.scaled(1000))
    time.sleep(3)  # until the idle isolates have collected their garbage
    return link


# Between processes.

def round_trip(rig: Rig, connect: Connect, count: int) -> Sample:
    return latency(exchange(rig, connect(rig), "round_trip", count))


def stream(rig: Rig, connect: Connect, count: int) -> Sample:
    return Sample(rig.scaled(count) / exchange(rig, connect(rig), "stream", count)["seconds"] / 1e6)


def large_stream(rig: Rig, connect: Connect, count: int) -> Sample:
    return Sample(rig.scaled(count) / exchange(rig, connect(rig), "stream", count, MIB)["seconds"])


def call_isolate(rig: Rig, count: int, spinners: int = 0, interval_us: int = 0) -> Sample:
    link = links.isoport(rig)
    rig.start_resident(*hosts.run_script(rig, "echo.lua"))
    if spinners:
        rig.start_resident(*hosts.lua_workload(rig, "spin", spinners))
    return latency(exchange(rig, link, "call", count, interval_us=interval_us))


def broker_cpu(rig: Rig, connect: Connect) -> Sample:
    link = connect(rig)
    before = cpu_seconds(link.broker_pid)
    sent = exchange(rig, link, "stream", 3000, interval_us=1000)["sent"]
    return Sample((cpu_seconds(link.broker_pid) - before) / sent * 1e6)


def idle_wake_ups(rig: Rig, connect: Connect) -> Sample:
    link = connect(rig)
    rig.start_resident(*hosts.run_script(rig, "echo.lua"))
    rig.start_resident(rig.program("idle-clients"), 10)
    exchange(rig, link, "call", 1000)
    time.sleep(7)  # workers retire after 5 s

    def switches() -> dict[Path, int]:
        threads = Path(f"/proc/{link.broker_pid}/task").iterdir()
        return {thread: status_numbers(thread, "ctxt_switches") for thread in threads}

    seconds = 3
    before = switches()
    time.sleep(seconds)
    after = switches()
    ended = len(before.keys() - after.keys())
    return Sample((ended + sum(count - before.get(thread, 0) for thread, count in after.items())) / seconds)


# Between actors.

def actor_time(rig: Rig, host: Host, workload: str, count: int) -> Sample:
    return Sample(float(rig.run(*host(rig, workload, rig.scaled(count)).command)) * 1e6)


def actor_rate(rig: Rig, host: Host, workload: str, count: int) -> Sample:
    return Sample(1 / actor_time(rig, host, workload, count).value)


def idle_memory(rig: Rig, host: Host, count: int) -> Sample:
    def resident_kib(actors: int) -> int:
        with Rig(rig.build, rig.scale) as own:
            hosted = host(own, "idle", actors)
            process = own.start_resident(*hosted.command)
            time.sleep(3)  # until the idle actors have collected their garbage
            kib = status_numbers(Path(f"/proc/{hosted.daemon_pid or process.pid}"), "VmRSS")
        return kib

    count = rig.scaled(count)
    return Sample((resident_kib(1 + count) - resident_kib(1)) / count)


def echo_connections(rig: Rig, count: int, rounds: int) -> Sample:
    """The daemon's peak resident MiB, with every connection open and each echoing a line a round."""
    daemon_pid = links.isoport(rig).broker_pid
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    server = rig.start_resident(*hosts.run_script(rig, "tcp_echo.lua", f"{host}:{port}"),
                                "--grant", f"listen={host}:{port}")
    try:
        peers = [rig.enter_context(socket.create_connection((host, port), PATIENCE_SECONDS))
                 for _ in range(rig.scaled(count))]
        for turn in range(rounds):
            lines = [b"%031d %031d\n" % (turn, number) for number in range(len(peers))]
            for peer, line in zip(peers, lines):
                peer.sendall(line)
            for peer, line in zip(peers, lines):
                if (echo := peer.recv(len(line))) != line:
                    raise rig.failure(server, f"echoed {echo!r} for {line!r}")
    except OSError as error:
        raise rig.failure(server, f"lost a connection: {error}") from None
    peak_kib = status_numbers(Path(f"/proc/{daemon_pid}"), "VmHWM")
    isolates = json.loads(rig.run(rig.build / "isoport", "status", "--json"))["isolates"]
    if isolates != len(peers) + 1:
        raise rig.failure(server, f"has {isolates} isolates for {len(peers)} connections")
    return Sample(peak_kib / 1024)


def hand_over(rig: Rig, size: int) -> Sample:
    links.isoport(rig)
    return Sample(float(rig.run(*hosts.lua_workload(rig, "hand_over", rig.scaled(20_000), size))) * 1e6)


def compute(rig: Rig, copies: int, steps: int, workers: int | None) -> Sample:
    """Seconds for copies of compute.lua at once: in a daemon with so many workers, or else in plain Lua."""
    steps = rig.scaled(steps)
    if workers:
        links.isoport(rig, "--workers", workers)
        command = hosts.run_script(rig, "compute.lua", steps)
    else:
        command = ["lua5.4", ACTORS / "compute.lua", steps]
    began = time.monotonic()
    sums = [int(rig.finish(process)) for process in [rig.start(*command) for _ in range(copies)]]
    elapsed = time.monotonic() - began

    period = [i * i % 7 for i in range(1, 8)]
    expected = steps // 7 * sum(period) + sum(period[:steps % 7])
    if sums != [expected] * copies:
        raise Failure(f"compute.lua printed {sums}, not {expected}")
    return Sample(elapsed)
