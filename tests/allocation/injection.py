"""Runs a path again and again, with another of its allocations failing each time.

$ALLOCATION_SWEEP=all tries every allocation. Otherwise a few are drawn, by $ALLOCATION_SEED.
"""

import contextlib
import mmap
import os
import random
import re
import signal
import subprocess
import unittest

import wire
from build_tree import BUILD, SOURCE
from config_case import ConfigTest

DAEMON, CLIENT, MODULE = (BUILD / "tests/allocation" / name for name in ("isoportd", "client", "module.so"))
SCRIPT = SOURCE / "tests/allocation/errands.lua"
IS_EXHAUSTIVE = os.environ.get("ALLOCATION_SWEEP") == "all"
SEED = os.environ.get("ALLOCATION_SEED", "1")

needs_daemon = unittest.skipIf("\nWHOLE_PROGRAM_CFLAGS = -" in (BUILD / "Makefile").read_text(),
                               "a gcc build has no daemon whose allocations can fail")

# How many fail in a row. Lua collects its garbage and asks again, so it takes two to refuse it. With more,
# the code that reports the failure has no memory either.
BURSTS = (1, 2, 12)

# The last is all that is left of a failed spawn, with no memory for the cause.
NO_MEMORY = re.compile("memory|limit|closed|disconnected|ended without a result")


class Plan:
    """The other side of injector.c."""

    COUNT, FIRST, END, SITE = range(4)

    def __init__(self, path):
        path.write_bytes(bytes(32))
        self.environment = {"ALLOCATION_PLAN": path}
        with path.open("r+b") as file:
            self.words = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")

    @property
    def count(self):
        return self.words[self.COUNT]

    @property
    def has_struck(self):
        return self.words[self.SITE] != 0

    @contextlib.contextmanager
    def failing(self, after, burst):
        self.words[self.SITE] = 0
        self.words[self.FIRST] = first = self.count + after
        self.words[self.END] = first + burst
        try:
            yield
        finally:
            self.words[self.END] = 0

    def place(self, program):
        found = subprocess.run(["addr2line", "-pfse", program, hex(self.words[self.SITE] - 1)], text=True,
                               capture_output=True)
        return found.stdout.strip() if self.has_struck else "not reached"


class InjectionTest(ConfigTest):
    program = DAEMON

    def setUp(self):
        super().setUp()
        self.plan = Plan(self.folder / "plan")
        self.script = self.write_file("etc/errands.lua", SCRIPT.read_text())
        self.write_file("etc/identity.lua", "return function(value) return value end")

    def sweep(self, trial, draws):
        """`trial(failing)` runs the path inside `with failing:`, checks what it leaves, and gives the error
        that it met, or None."""
        @contextlib.contextmanager
        def failing(after, burst):
            start = self.plan.count
            with self.plan.failing(after, burst):
                yield
            self.allocations = self.plan.count - start

        self.assertIsNone(trial(failing(0, 0)))
        total, struck = self.allocations, 0
        cases = [(after, burst) for burst in BURSTS for after in range(total)]
        if not IS_EXHAUSTIVE:
            # The first allocation is the one that every run is sure to reach.
            cases = [cases[0], *random.Random(SEED).sample(cases, min(draws, len(cases)))]
        deadline = signal.alarm(0)
        for after, burst in cases:
            signal.alarm(deadline)  # The test's time limit starts again for each run.
            try:
                if (error := trial(failing(after, burst))) is not None:
                    self.assertTrue(self.plan.has_struck, error)
                    self.assertRegex(error, NO_MEMORY)
                    self.assertNotIn("WRONG", error)
            except Exception as error:
                raise AssertionError(f"{burst} failing from allocation {after} of {total}: "
                                     f"{self.plan.place(self.program)}") from error
            struck += self.plan.has_struck
        self.assertGreater(struck, 0)
        self.assertIsNone(trial(failing(0, 0)))
        if IS_EXHAUSTIVE:
            print(f"{self.id()}: {total} allocations, {struck} runs with failures", flush=True)

    @staticmethod
    def error_of(path):
        """A client may be refused, or lose its connection."""
        try:
            path()
        except wire.Refused as refusal:
            return f"{refusal.error['code']}: {refusal.error['message']}"
        except (EOFError, ConnectionError):
            return "disconnected"
        return None
