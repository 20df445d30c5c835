"""Reading and clearing retained values, as operations."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from ._errors import Denied
from ._session import Session
from ._values import decode_message
from ._waiting import Operation


class Retained(NamedTuple):
    """A name's current value. `published` is the time of its publish, in seconds as from `time.time`."""
    name: str
    value: Any
    published: float


def _read_pages(session: Session, params: dict[str, Any],
                on_page: Callable[[dict[str, Any]], None]) -> Operation[None]:
    connection = yield from session.require_connection()
    after = None
    while True:
        page = yield from connection.request("retained", {**params, "after": after})
        on_page(page)
        if (after := page["next"]) is None:
            return


def read_retained(session: Session, pattern: str) -> Operation[list[Retained]]:
    values: list[Retained] = []

    def add_rows(page: dict[str, Any]) -> None:
        values.extend(Retained(row["name"], decode_message(row["encoded"]), row["published_ms"] / 1000)
                      for row in page["rows"])

    yield from _read_pages(session, {"name": pattern}, add_rows)
    return values


def clear_retained(session: Session, pattern: str) -> Operation[int]:
    counts = {"cleared": 0, "denied": 0}

    def add_counts(page: dict[str, Any]) -> None:
        for key in counts:
            counts[key] += page[key]

    yield from _read_pages(session, {"name": pattern, "clear": True}, add_counts)
    if counts["denied"]:
        raise Denied(f"cleared {counts['cleared']} of the retained values that match {pattern!r}, and left "
                     f"{counts['denied']} for lack of the right send", counts)
    return counts["cleared"]
