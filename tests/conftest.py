"""How pytest runs the system tests. The marks are listed in pytest.ini."""

import os
import signal
import unittest
from collections import Counter

import pytest

from harness import DEADLINE, SOURCE


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["PATH"] += f":{SOURCE}/build/tools"  # where scripts/test unpacks nats-server and promtool


def pytest_xdist_auto_num_workers(config):
    """Most tests wait rather than compute, so `-n auto` runs several for each processor."""
    return min(4 * len(os.sched_getaffinity(0)), 16)


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in its own hook
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(6 * DEADLINE))
        # What a class builds for all its tests is built once, by one worker.
        if item.cls and item.cls.setUpClass.__func__ is not unittest.TestCase.setUpClass.__func__:
            item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}.{item.cls.__name__}"))


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"SKIPPED {count}: {reason.removeprefix('Skipped: ')}")
