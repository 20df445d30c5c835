"""usage: soak.py SECONDS
For half of the time, plays rounds of chaos on one daemon, which each leave it empty, and watches what it
holds in between. A tenth goes to rounds that end in SIGTERM, first on that daemon and then on new ones. The
rest is shared by rounds for queues and stores, and rounds for services."""

import contextlib
import itertools
import os
import statistics
import sys
import time
import unittest
from typing import NamedTuple

import harness
import wire
from chaos_case import ChaosTest
from durable.case import DurableTest, describe
from services import case as services

RESIDENT_SLACK = 1 << 20
TRIM_SECONDS = 1.2  # by when the daemon has given freed memory back to the system


class Usage(NamedTuple):
    descriptors: int
    accounted: int
    resident: int


def find_growth(rounds: list[Usage]) -> list[str]:
    """The first third warms the allocator up, so resident memory is compared between the other two."""
    third = len(rounds) // 3
    middle, last = (statistics.median(usage.resident for usage in part)
                    for part in (rounds[third:-third], rounds[-third:]))
    grew = {"descriptors": rounds[-1].descriptors > rounds[0].descriptors,
            "accounted": rounds[-1].accounted > rounds[0].accounted,
            "resident": last > middle + RESIDENT_SLACK}
    return [name for name in grew if grew[name]]


class Soak(ChaosTest):
    seconds = 0.0

    def save_values(self) -> None:
        """The first save of a retained value opens the database, and a cleared value takes memory until the
        next. A backup brings on a save, so that no round's figures depend on the time of the periodic one."""
        with contextlib.closing(wire.Client(self.socket_path, transport="socket")) as link:
            link.post("soak", None, retain=True)
            link.request("backup")
            link.request("retained", name="soak", clear=True)
            link.request("backup")

    def measure(self) -> Usage:
        """Once the last isolates have retired, which they do just after they leave the listings."""
        self.save_values()
        link = wire.Client(self.socket_path, transport="socket")
        self.wait_until(lambda: (link.request("status")["workers"], len(link.rows("clients"))) == (0, 1),
                        "the daemon to be idle")
        time.sleep(TRIM_SECONDS)
        usage = Usage(len(os.listdir(f"/proc/{self.daemon.pid}/fd")), link.request("status")["memory"],
                      0 if harness.SANITIZED else self.daemon.resident_bytes())
        link.close()
        return usage

    def watch_for_leaks(self, end: float) -> None:
        rounds: list[Usage] = []
        messages = 0
        while len(rounds) < 3 or time.monotonic() < end:
            seed = self.seed + len(rounds)
            messages += sum(record.verb in ("post", "publish", "call")
                            for record in self.play(seed, steps=300))
            rounds.append(usage := self.measure())
            print(f"CHAOS_SEED={seed}: {messages} messages so far; {usage.descriptors} descriptors, "
                  f"{usage.accounted} bytes accounted, {usage.resident >> 10} KiB resident", flush=True)
        self.assertEqual(find_growth(rounds), [], "these grew")

    def stop_daemons(self, end: float) -> None:
        for seed in itertools.count(self.seed):
            self.play(seed, steps=30, ends_in_sigterm=True)
            print(f"CHAOS_SEED={seed}: stopped under load", flush=True)
            if time.monotonic() >= end:
                return
            self.launch_empty_daemon()

    def runTest(self) -> None:
        start = time.monotonic()
        self.watch_for_leaks(start + self.seconds * 0.5)
        self.stop_daemons(start + self.seconds * 0.6)


class DurableSoak(DurableTest):
    def runTest(self) -> None:
        end = time.monotonic() + Soak.seconds * 0.2
        for self.seed in itertools.count(self.seed):
            print(f"CHAOS_SEED={self.seed}: {describe(self.play(lives=16, steps=40))}", flush=True)
            if time.monotonic() >= end:
                return


class ServicesSoak(services.ServicesTest):
    def runTest(self) -> None:
        end = time.monotonic() + Soak.seconds * 0.2
        for self.seed in itertools.count(self.seed):
            print(f"CHAOS_SEED={self.seed}: {services.describe(self.play(steps=300))}", flush=True)
            if time.monotonic() >= end:
                return


if __name__ == "__main__":
    Soak.seconds = float(sys.argv[1])
    suite = unittest.TestSuite([Soak(), DurableSoak(), ServicesSoak()])
    sys.exit(not unittest.TextTestRunner(failfast=True).run(suite).wasSuccessful())
