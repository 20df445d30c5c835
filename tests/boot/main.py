"""Runs the checks inside the guest that scripts/boot-test boots, and prints one line for each."""

import importlib
import os
import textwrap
import time
import traceback

import machine
from machine import CHECKS, HERE, Check

# In the order in which their checks run.
MODULES = ("checks_package", "checks_manual", "checks_sandbox", "checks_service", "checks_reboot")


def selected_checks() -> list[Check]:
    words = (HERE / "selection").read_text().split()
    for word in words:
        if not any(check.name.startswith(word) for check in CHECKS):
            names = " ".join(check.name for check in CHECKS)
            print(f"FAIL {word}: there is no such check; there are {names}")
    return [check for check in CHECKS if not words or check.name.startswith(tuple(words))]


def report_failure(name: str) -> None:
    print(f"FAIL {name}")
    journal = machine.attempt("journalctl -o cat -n 15 -u isoport.service -u isoport.socket").output
    print(textwrap.indent(f"{traceback.format_exc()}The journal ends with:\n{journal}", "    | "), end="")


def run_check(check: Check) -> None:
    started = time.monotonic()
    try:
        if check.starts_fresh:
            machine.reset()
        note = check.run()
    except Exception:
        report_failure(check.name)
    else:
        print(f"ok   {check.name} ({time.monotonic() - started:.0f} s){f': {note}' if note else ''}")


def prepare_reboot(checks: list[Check]) -> None:
    try:
        machine.reset()
        for check in checks:
            if check.before_reboot:
                check.before_reboot()
    except Exception:
        report_failure("preparing to reboot")
    else:
        print("rebooting")


def main() -> None:
    for module in MODULES:
        importlib.import_module(module)
    boot = int(os.environ["BOOT_NUMBER"])
    os.chdir("/root")
    checks = selected_checks()
    for check in checks:
        if check.boot == boot:
            run_check(check)
    if later := [check for check in checks if check.boot > boot]:
        prepare_reboot(later)
    print(f"boot {boot} finished")


if __name__ == "__main__":
    main()
