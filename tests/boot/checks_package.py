"""Installing and upgrading the package."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from machine import (ECHO, HERE, STATE, add_isolate, check, clear_configuration, expect, install, purge, run,
                     show, status, wait_until)

CALLERS = 2


def upgrade_under_calls() -> tuple[int, list[str]]:
    """Returns the number of calls, and the errors of those that failed."""
    add_isolate("echo", ECHO)
    run("isoport reload")
    socket, daemon = show("InvocationID", "isoport.socket"), show("MainPID")
    is_over = threading.Event()
    answers: list[str] = []

    def keep_calling() -> None:
        while not is_over.is_set():
            call = subprocess.run(["isoport", "call", "echo", "1"], capture_output=True, text=True)
            answers.append(call.stdout + call.stderr)

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(keep_calling) for _ in range(CALLERS)]
        try:
            wait_until(lambda: answers, "a first call")
            install()
            before = len(answers)
            wait_until(lambda: len(answers) > before + CALLERS, "calls to the new daemon")
        finally:
            is_over.set()
    for caller in callers:
        caller.result()
    assert show("MainPID") != daemon, "the upgrade did not restart the daemon"
    assert show("InvocationID", "isoport.socket") == socket, "the upgrade closed the socket"
    return len(answers), [answer for answer in answers if answer != "1\n"]


if any((HERE / "previous").iterdir()):
    @check("upgrade-from-previous", starts_fresh=False)
    def upgrade_from_previous() -> str:
        install("previous")
        try:
            calls, errors = upgrade_under_calls()
            # It is the old daemon that stops, and the first release drops a client that it has accepted and
            # whose call is still to come. No call may fail for any other reason.
            expect([error for error in errors if "the daemon is stopping" not in error], [])
            assert len(errors) <= CALLERS, errors
            run("systemctl is-enabled isoport.service && systemctl is-enabled isoport.socket")
            return f"{calls} calls, {len(errors)} cut off by the old daemon's stop"
        finally:
            clear_configuration()
            purge()


@check("install", starts_fresh=False)
def installing_starts_the_service() -> None:
    install()
    for unit in ("isoport.service", "isoport.socket"):
        expect((show("UnitFileState", unit), show("ActiveState", unit)), ("enabled", "active"))
    expect(run(f"stat -c %U /proc/{status()['pid']} {STATE}").split(), ["isoport", "isoport"])
    expect(run(f"journalctl -q -o cat _SYSTEMD_INVOCATION_ID={show('InvocationID')}"), "")


@check("upgrade")
def upgrade() -> str:
    calls, errors = upgrade_under_calls()
    expect(errors, [])
    return f"{calls} calls, none failed"
