#!/usr/bin/python3
"""Runs system tests, several at a time, since most of them wait rather than compute."""

import argparse
import concurrent.futures
import multiprocessing
import os
import signal
import sys
import time
import unittest
from collections import Counter
from pathlib import Path
from typing import Any, Iterator, NamedTuple

FOLDER = Path(__file__).resolve().parent
TEST_DEADLINE = 180 * int(os.environ.get("ISOPORT_TEST_SLOWDOWN", 1))

# Filled before the workers fork, so that a job is just an index.
jobs: list[list[unittest.TestCase]] = []


class Outcome(NamedTuple):
    name: str
    verdict: str
    detail: str
    seconds: float


class Recorder(unittest.TestResult):
    """Gives one outcome for each test, however many of its subtests and cleanups fail."""

    def __init__(self) -> None:
        super().__init__()
        self.outcomes: list[Outcome] = []
        self.started = time.monotonic()

    def startTest(self, test: unittest.TestCase) -> None:
        self.record_fixture()
        self.started = time.monotonic()
        signal.alarm(TEST_DEADLINE)

    def stopTest(self, test: unittest.TestCase) -> None:
        signal.alarm(0)
        self.record(test.id())

    def record_fixture(self) -> None:
        """Records what a class or module fixture raised, between tests."""
        if raised := self.errors + self.skipped:
            self.record(raised[0][0].id())

    def record(self, name: str) -> None:
        problems = [f"{test}\n{trace}" for test, trace in self.errors + self.failures]
        verdict = "FAIL" if problems else "skip" if self.skipped else "ok"
        detail = "\n".join(problems or [reason for _, reason in self.skipped])
        self.outcomes.append(Outcome(name, verdict, detail, time.monotonic() - self.started))
        self.errors, self.failures, self.skipped = [], [], []


def give_up(*_: Any) -> None:
    raise TimeoutError(f"the test still ran after {TEST_DEADLINE} s")


def run_job(index: int) -> list[Outcome]:
    signal.signal(signal.SIGALRM, give_up)
    recorder = Recorder()
    unittest.TestSuite(jobs[index]).run(recorder)
    recorder.record_fixture()
    return recorder.outcomes


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def load(names: list[str], words: list[str]) -> list[list[unittest.TestCase]]:
    """One job for each test, but one for a whole class if it shares a setUpClass."""
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{word}*" for word in words] or None
    groups: dict[Any, list[unittest.TestCase]] = {}
    for name in names or sorted(map(str, FOLDER.parent.glob("*/test_*.py"))):
        if name.endswith(".py"):
            sys.path.append(str(Path(name).resolve().parent))
            name = Path(name).stem
        for test in flatten(loader.loadTestsFromName(name)):
            shared = test.setUpClass.__func__ is not unittest.TestCase.setUpClass.__func__
            groups.setdefault(type(test) if shared else id(test), []).append(test)
    return sorted(groups.values(), key=len, reverse=True)


def summarize(outcomes: list[Outcome], seconds: float) -> int:
    """Prints the totals with the failures' names, where the end of a cut log still shows them."""
    for reason, count in Counter(outcome.detail for outcome in outcomes if outcome.verdict == "skip").items():
        print(f"Skipped {count}: {reason}")
    for outcome in outcomes:
        if outcome.verdict == "FAIL":
            print(f"FAILED {outcome.name}")
    counts = Counter(outcome.verdict for outcome in outcomes)
    print(f"Ran {counts['ok'] + counts['FAIL']} tests in {seconds:.1f} s, and skipped {counts['skip']}")
    print(f"{counts['ok']} passed, {counts['FAIL']} failed")
    return 0 if counts["ok"] and not counts["FAIL"] else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TEST",
                        help="a file, or module[.Class[.test]]; by default every test_*.py")
    parser.add_argument("-k", dest="words", action="append", default=[], metavar="WORD",
                        help="only tests with this in their name")
    parser.add_argument("-j", "--jobs", type=int, default=min(4 * len(os.sched_getaffinity(0)), 16),
                        help="how many at a time (default: %(default)s)")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every test, with its time")
    arguments = parser.parse_args()

    # A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.dont_write_bytecode = True  # The source tree may be read-only, and must stay clean.
    jobs.extend(load(arguments.names, arguments.words))
    outcomes, started = [], time.monotonic()
    with concurrent.futures.ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        for done in concurrent.futures.as_completed([pool.submit(run_job, i) for i in range(len(jobs))]):
            for outcome in done.result():
                outcomes.append(outcome)
                if arguments.verbose or outcome.verdict == "FAIL":
                    name, verdict, detail, seconds = outcome
                    print(f"{verdict:4} {seconds:5.2f} s  {name}\n{detail}".rstrip(), flush=True)
    return summarize(outcomes, time.monotonic() - started)


if __name__ == "__main__":
    sys.exit(main())
