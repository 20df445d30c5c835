"""Plants faults in a real journal, to show that the checker would have found them in that very round."""

from typing import Iterator

from durable.journal import Record
from services import checker


def plants(whole: checker.Exchange) -> Iterator[tuple[str, list[Record]]]:
    """Each kind of breach, with a version of a whole stream's records that has it."""
    (send,), (run,), (end,), parts = whole.sends, whole.runs, whole.ends, whole.parts
    rest = {"verb": "rest", "alive": [send["by"], run["by"]], "seen": 2}
    yield "disorder", [send, run, parts[1], parts[0], *parts[2:], end]
    yield "disorder", [send, run, parts[0], *parts[2:]]
    yield "missing parts", [send, run, *parts[:-1], end]
    yield "late part", [send, run, *parts[:-1], end, parts[-1]]
    yield "foreign part", [send, run, {**parts[0], "echo": "another"}]
    yield "past the window", [send, run, {**parts[0], "unread": checker.WINDOW + 1}]
    yield "ended twice", [send, run, *parts, end, end]
    yield "false end", [send, run, {"verb": "cancelled", "tag": send["tag"]}, *parts, end]
    yield "never ended", [send, run, rest]
    yield "still running", [send, run, rest]
    yield "ran twice", [send, run, run]
    yield "ran undelivered", [send, run, {**end, "code": "closed", "delivered": False}]
    yield "bad params", [{**each, "kinds": {**run["kinds"], "parts": "string"}} for each in (send, run)]
    yield "wrong file", [send, run, {**parts[0], "files": [1, 1]}]


def undetected(records: list[Record]) -> list[str]:
    whole = next(each for tag, each in checker.exchanges_in(records).items()
                 if "/" not in tag and each.runs and len(each.parts) > 2 and
                 [end["code"] for end in each.ends] == ["ok"])
    return [kind for kind, planted in plants(whole)
            if kind not in {breach.kind for breach in checker.breaches(planted)}]
