"""usage: run_one.py CHECK-PROGRAM | pytest.ini

Runs one entry of `make check`, in a process group that ends with it. make hides all output in a log, so the
summary lines are copied to descriptor 9, the terminal. Check passes a program that ran no test; we do not.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from clean_environment import clean_environment
from process_group import ProcessGroup

TERMINAL = 9
SUMMARY = re.compile(rb"Running suite|\d+%: Checks: \d+|(FAILED|ERROR|SKIPPED) |=+ .* in [\d.]+s")
RAN_TESTS = re.compile(rb"\d+%: Checks: [1-9]|=+ .*\b[1-9]\d* passed")


def run(command: list[str], variables: dict[str, str]) -> int:
    output = os.memfd_create("output")
    with open(output, "rb") as log:
        try:
            with ProcessGroup() as group:
                status = subprocess.call(command, env={**clean_environment(os.environ), **variables},
                                         stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                         process_group=group.id)
        finally:
            log.seek(0)
            lines = log.readlines()
            sys.stdout.buffer.writelines(lines)
    os.write(TERMINAL, b"".join(filter(SUMMARY.match, lines)))
    if status == 0 and not any(map(RAN_TESTS.match, lines)):
        os.write(TERMINAL, f"{' '.join(command)}: ran no tests\n".encode())
        return 1
    return int(status != 0)


def main(entry: Path) -> int:
    if entry.name == "pytest.ini":
        command = [sys.executable, "-m", "pytest", "-n", "auto", str(entry.parent)]
        repetition = [*command, "-m", "transport and not scale"]
    else:
        command = [str(entry.absolute())]
        repetition = command if entry.parent.name == "library" else []
    if "ISOPORT_TRANSPORT" in os.environ or not repetition:
        return run(command, {})
    return run(command, {"ISOPORT_TRANSPORT": "socket"}) or run(repetition, {"ISOPORT_TRANSPORT": "shm"})


if __name__ == "__main__":
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)  # so that the group is ended
    sys.exit(main(Path(sys.argv[1])))
