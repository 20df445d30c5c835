#!/usr/bin/python3
"""Times the listings and top with 200,000 isolates and a million ports, and another client's calls meanwhile.

    PYTHONPATH=tests/system/support tests/system/tools/measure_listings.py

This is a measurement, not a test. It needs about 4 GiB of memory.
"""

import os
import shlex
import subprocess
import time
import unittest
from typing import Callable

from harness import ISOPORT
from protocol_case import ECHO, ProtocolTest
from terminal import Terminal

CROWD = """
    local iso = require "isoport"
    local function open_ports() for _ = 1, 5 do require("isoport").port(print) end end
    for number = 1, 199990 do
      iso.spawn(open_ports, nil, {name = "worker" .. number})
      if number % 1000 == 0 then iso.sleep(20) end
    end
"""
BUSY = 'local iso = require "isoport" local p = iso.port(type) while true do p:send(1) iso.sleep(10) end'


class Measurement(ProtocolTest):
    def latency(self, is_over: Callable[[], object]) -> str:
        times = []
        while not times or not is_over():
            began = time.perf_counter()
            self.observer.call("echo", 1)
            times.append((time.perf_counter() - began) * 1000)
            time.sleep(0.001)
        times.sort()
        median, high = times[len(times) // 2], times[len(times) * 99 // 100]
        return f"call {median:.2f} ms, p99 {high:.2f}, max {times[-1]:.1f}"

    def measure(self, line: str) -> None:
        began, cpu, usage = time.monotonic(), self.daemon.cpu_seconds(), []
        command = self.start_program(ISOPORT, *shlex.split(line), stdout=subprocess.DEVNULL)

        def has_ended() -> bool:
            usage[:] = os.wait4(command.pid, os.WNOHANG)
            return usage[0] != 0

        latency = self.latency(has_ended)
        self.assertEqual(usage[1], 0, command.stderr)
        print(f"{line:64} {time.monotonic() - began:5.2f} s, daemon {self.daemon.cpu_seconds() - cpu:.2f} s, "
              f"{usage[2].ru_maxrss >> 10} MiB, {latency}", flush=True)

    def measure_top(self) -> None:
        terminal = Terminal(self)
        began = time.monotonic()
        terminal.enter(shlex.join([ISOPORT, "top"]))
        terminal.wait_for(r"memory\n +\d+  busy")
        print(f"top has the busy isolate first after {time.monotonic() - began:.1f} s")
        for key, mark in [("m", "▾memory"), ("n", "name▴"), ("s", "▾messages")]:
            began = time.monotonic()
            terminal.press(key)
            terminal.wait_for(mark)
            print(f"top shows {mark} after {time.monotonic() - began:.2f} s")
        began, cpu = time.monotonic(), self.daemon.cpu_seconds()
        time.sleep(15)
        print(f"the daemon uses {(self.daemon.cpu_seconds() - cpu) / 15:.1%} of a core\n{terminal.screen()}")

    def test(self) -> None:
        self.spawn(self.observer, ECHO)
        self.spawn(self.observer, BUSY, name="busy")
        self.spawn(self.observer, CROWD)
        self.wait_until(lambda: self.status()["ports"] > 999950, "the crowd", 300)
        owner, port = self.holder("owner")
        for batch in range(99):
            names = [f"n{batch}.{number}" for number in range(1000)]
            for id in [owner.start_request("register", name=name, port=port) for name in names]:
                owner.value(id)
        subscriber = self.connect()
        for _ in range(16000):
            subscriber.request("register", name="news", port=subscriber.open(), kind="topic")
        end, cpu = time.monotonic() + 3, self.daemon.cpu_seconds()
        time.sleep(3)
        print(f"\nat rest: daemon {(self.daemon.cpu_seconds() - cpu) / 3:.1%} of a core,",
              self.latency(lambda: time.monotonic() > end + 2))
        for line in ["isolates", "isolates --filter name=worker7* --sort -memory --limit 10",
                     "ports", "ports --json", "ports --sort -queued --limit 10",
                     "ports --filter names=absent", "names", "top --count 2"]:
            self.measure(line)
        self.measure_top()


if __name__ == "__main__":
    unittest.main()
