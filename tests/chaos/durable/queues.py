"""The queues of a round. Each job's message holds a *plan*, which tells a worker what to do at each attempt:
`fail`, `hang` past the timeout and then reply, `reply`, or `finish` unanswered."""

import json
from pathlib import Path

CONFIGURATION = Path(__file__).with_name("isoport.json")

# This queue is made by a request. Nothing harms its one worker, so its attempts can be predicted exactly.
STEADY = {"attempts": 3, "backoff_ms": 2, "capture": ["log.*"]}

SETTINGS = {**json.loads(CONFIGURATION.read_text())["queues"], "steady": STEADY}

# The names that are published to, with the queues that capture each.
CAPTURED = {"news.weather": ("plain",), "log.boot": ("steady",), "alarm.urgent": ("ordered",),
            "news.urgent": ("plain", "ordered"), "log.urgent": ("steady", "ordered")}

ENDED = ("done", "failed", "cancelled")

# A job with this delay must still be waiting when the round ends.
LONG_DELAY_MS = 24 * 3600 * 1000


def planned_action(job: dict, attempt: int) -> str:
    return job["plan"][min(attempt, len(job["plan"])) - 1]
