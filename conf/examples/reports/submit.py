"""Adds a job to the queue "reports" for each CSV file, and prints its id."""

import argparse
import hashlib
import json
import sys
from pathlib import Path

import isoport


def submit(client: isoport.Client, path: Path) -> int:
    """The key stands for the file and its content. So a repeat, by the user or after a lost connection, gives
    the first job again, while a file that has changed gets a new one."""
    key = hashlib.sha256(bytes(path) + b"\0" + path.read_bytes()).hexdigest()
    return client.enqueue("reports", {"path": str(path)}, key=key)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="has lines such as pears,3")
    parser.add_argument("--wait", action="store_true", help="print each job's result instead")
    options = parser.parse_args()
    try:
        with isoport.connect(name="report-submitter", reconnect=True) as client:
            jobs = [(path, submit(client, path.resolve())) for path in options.files]
            for path, job in jobs:
                print(f"{path}: {json.dumps(client.wait_job(job))}" if options.wait else f"{path}: job {job}")
    except (isoport.Error, OSError) as error:
        sys.exit(f"submit: {error}")


if __name__ == "__main__":
    main()
