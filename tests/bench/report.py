"""Results as text and as JSON."""

import json
import os
import platform
import re
from dataclasses import asdict
from pathlib import Path

from table import Result


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    return f"{processor}, {len(os.sched_getaffinity(0))} cores, Linux {platform.release()}"


def as_text(result: Result) -> str:
    direction = "more" if result.unit.more_is_better else "less"
    row = "  {:<24}{:>10}{:>24}{:>10}".format
    lines = [f"{result.workload}: {result.title} ({result.unit.name}; {direction} is better)",
             row("", "median", "spread", "99th")]
    for name, summary in result.summaries.items():
        spread = f"{figure(summary.lowest)} to {figure(summary.highest)}"
        lines.append(row(name, figure(summary.median), spread, figure(summary.p99)))
    lines += [f"  {name} FAILED: {reason.strip()}" for name, reason in result.failures.items()]
    for verdict in result.verdicts:
        outcome = {True: "met", False: "MISSED", None: "not measured"}[verdict.met]
        lines.append(f"  {verdict.subject}: {figure(verdict.measured)}; target {verdict.target}: {outcome}")
    return "\n".join(lines) + "\n"


def as_json(results: list[Result], rounds: int, scale: float) -> str:
    run = {"machine": machine(), "rounds": rounds, "scale": scale, "results": list(map(asdict, results))}
    return json.dumps(run, indent=2) + "\n"
