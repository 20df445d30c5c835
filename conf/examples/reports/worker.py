"""Works on the queue "reports": adds up a CSV file of sales by item, and writes the totals beside it."""

import csv
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import isoport


def read_totals(path: Path) -> Counter[str]:
    totals: Counter[str] = Counter()
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.reader(file)
        for row in filter(None, rows):
            try:
                item, count = row
                totals[item] += int(count)
            except ValueError:
                raise isoport.Failed(f"{path.name}, line {rows.line_num}: expected ITEM,COUNT") from None
    return totals


def replace_file(path: Path, text: str) -> None:
    """A job may run twice, so this leaves one whole file however often it runs. It syncs the file and its
    folder, because the queue will not run the job again after a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def make_report(job: dict[str, str]) -> dict[str, object]:
    """What this returns is the job's result. Any exception fails the attempt."""
    source = Path(job["path"])
    totals = read_totals(source)
    report = source.with_suffix(".report.json")
    replace_file(report, json.dumps(totals, sort_keys=True) + "\n")
    return {"report": report.name, "sold": sum(totals.values())}


def main() -> None:
    try:
        with isoport.connect(name="report-worker", reconnect=True, wait=10) as client:
            for number in signal.SIGTERM, signal.SIGINT:
                signal.signal(number, lambda *_: client.close())  # The job in hand is finished first.
            client.serve("reports", make_report, kind="pool")
    except isoport.Error as error:
        sys.exit(f"worker: {error}")


if __name__ == "__main__":
    main()
