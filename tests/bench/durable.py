"""Measures durable queues. Their files are in the rig's folder, so $TMPDIR chooses the disk."""

import json
import os
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import hosts
import links
import measure
from links import Link
from rig import Failure, Rig
from table import Sample

QUEUE = "jobs"  # as in jobs/job_queue.h
IN_FLIGHT = 500


def isoport(rig: Rig) -> Link:
    link = links.isoport(rig)
    rig.run(rig.build / "isoport", "queue", "create", QUEUE)
    return replace(link, program="jobs-isoport")


def isoport_enqueue(rig: Rig) -> Link:
    rig.environment["BENCH_ENQUEUE"] = "1"
    return isoport(rig)


def jetstream(rig: Rig) -> Link:
    return replace(links.nats(rig, "--jetstream", "--store_dir", rig.folder), program="jobs-jetstream")


def redis(rig: Rig) -> Link:
    return replace(links.redis(rig, "--appendonly", "yes", "--appendfsync", "always"), program="jobs-redis")


def run_jobs(rig: Rig, link: Link, mode: str, count: int, in_flight: int = IN_FLIGHT) -> float:
    """Returns the seconds that it took."""
    return float(rig.run(rig.program(link.program), link.address, mode, rig.scaled(count), in_flight))


def count_waiting(rig: Rig) -> int:
    waiting: int = json.loads(rig.run(rig.build / "isoport", "queues", "--json"))[0]["waiting"]
    return waiting


def puts(rig: Rig, connect: measure.Connect, count: int, in_flight: int) -> Sample:
    """Thousands a second. The jobs are then worked off, which checks that every one was stored."""
    link = connect(rig)
    seconds = run_jobs(rig, link, "put", count, in_flight)
    run_jobs(rig, link, "work", count)
    return Sample(rig.scaled(count) / seconds / 1000)


def completions(rig: Rig, connect: measure.Connect, count: int) -> Sample:
    """Thousands a second."""
    link = connect(rig)
    run_jobs(rig, link, "put", count)
    return Sample(rig.scaled(count) / run_jobs(rig, link, "work", count) / 1000)


def peak_mib(link: Link) -> float:
    return measure.status_numbers(Path(f"/proc/{link.broker_pid}"), "VmHWM") / 1024


def backlog_memory(rig: Rig, count: int) -> Sample:
    """The daemon's peak resident MiB, while it stores the whole backlog and a worker then works it off."""
    link = isoport(rig)
    run_jobs(rig, link, "put", count)
    run_jobs(rig, link, "work", count)
    return Sample(peak_mib(link))


def backlog_start(rig: Rig, count: int) -> Sample:
    """The seconds from starting a daemon that was killed with a backlog, until a job is completed."""
    link = isoport(rig)
    run_jobs(rig, link, "put", count)
    os.kill(link.broker_pid, signal.SIGKILL)
    os.waitid(os.P_PID, link.broker_pid, os.WEXITED | os.WNOWAIT)
    began = time.monotonic()
    links.isoport(rig)
    waiting = count_waiting(rig)
    rig.run(rig.program(link.program), link.address, "work", 1, 1)
    if waiting != rig.scaled(count):
        raise Failure(f"the queue has {waiting} jobs after a restart, and not {rig.scaled(count)}")
    return Sample(time.monotonic() - began)


def call_beside_syncs(rig: Rig, sync_ms: int | None, count: int) -> Sample:
    """Calls to an echo isolate, one every millisecond, while a process waits for syncs that take so long."""
    delay = rig.folder / "sync-delay"
    rig.environment |= {"LD_PRELOAD": str(rig.program("slow-disk.so")), "SYNC_DELAY": str(delay)}
    link = isoport(rig)
    del rig.environment["LD_PRELOAD"]
    rig.start_resident(*hosts.run_script(rig, "echo.lua"))
    if sync_ms:
        delay.write_text(str(sync_ms))
        rig.callback(rig.require_running,
                     rig.start(rig.program(link.program), link.address, "put", 10**9, IN_FLIGHT))
    return measure.latency(measure.exchange(rig, replace(link, program="isoport"), "call", count,
                                            interval_us=1000))


def with_queue_in_use(rig: Rig) -> Link:
    """A daemon whose queue has a worker, a kept result and a job that is delayed by an hour."""
    link = isoport(rig)
    command = rig.build / "isoport"
    rig.start(command, "serve", "--pool", QUEUE, "--", "cat")
    rig.run(command, "enqueue", QUEUE, 1, "--await")
    rig.run(command, "enqueue", QUEUE, 2, "--delay", "1h")
    return replace(link, program="isoport")


QUEUES: dict[str, Callable[[Rig], Link]] = {
    "isoport": isoport, "isoport enqueue": isoport_enqueue, "jetstream": jetstream, "redis-streams": redis}
