"""The checks of the second boot, which has cgroup v1."""

import json
from pathlib import Path

from checks_service import defaults_follow_the_units_limits
from machine import (ETC, STATE, add_isolate, blocks, check, clear_configuration, configure, expect, purge,
                     run, show, status, wait_until)


def start_counting() -> None:
    add_isolate("counter", blocks("docs/files.md", "lua")[0], grants={"files": ["../data"]})
    expect(run("systemctl reload isoport && isoport call counter 5"), "5")


@check("reboot", boot=2, starts_fresh=False, before_reboot=start_counting)
def the_service_starts_at_boot_with_its_state() -> None:
    expect((show("ActiveState"), show("NRestarts")), ("active", "0"))
    expect(run("isoport call counter 1"), "6")


WORKER = """
    local iso, fs = require "isoport", require "isoport.fs"
    iso.register("work", iso.port(function(job)
      fs.append("log/jobs", job .. "\\n")
      return #job
    end))
"""


def leave_jobs() -> None:
    """One queue is configured, and its worker is stopped. The other is made by a command."""
    configure({"queues": {"work": {}}})
    add_isolate("work", WORKER, start="on_demand", grants={"files": ["../log"]})
    run("systemctl reload isoport && isoport queue create later --attempts 2")
    expect(run("isoport enqueue work '\"first\"' --await"), "5")
    run("isoport stop work && isoport post work '\"second\"' && isoport enqueue work '\"third\"'")
    Path("/root/job").write_text(run("isoport enqueue later 1 --key once --delay 24h"))


@check("reboot-queues", boot=2, starts_fresh=False, before_reboot=leave_jobs)
def queues_and_their_jobs_survive() -> None:
    wait_until(lambda: "third" in (STATE / "log/jobs").read_text(), "the backlog to start its worker")
    expect((STATE / "log/jobs").read_text().split(), ["first", "second", "third"])
    job = Path("/root/job").read_text()
    expect(json.loads(run(f"isoport job {job}"))["state"], "waiting")
    expect(run("isoport enqueue later 1 --key once"), job)
    run("isoport queue create later --attempts 2")
    expect(run(f"stat -c '%n %U %a' {status()['state']}"), f"{STATE}/durable isoport 700")
    run("isoport backup /root/backup.db")
    assert Path("/root/backup.db").read_bytes().startswith(b"SQLite format 3")


@check("limits-cgroup-v1", boot=2)
def limits() -> None:
    assert Path("/sys/fs/cgroup/memory/memory.limit_in_bytes").exists()
    defaults_follow_the_units_limits()


@check("purge", boot=2)
def purging_leaves_nothing() -> None:
    clear_configuration()
    (STATE / "file").touch()
    run("systemctl restart isoport && isoport queue create work")
    assert (STATE / "durable/isoport.db").exists()
    daemon = show("MainPID")
    purge()
    paths = [ETC, STATE, Path(f"/proc/{daemon}"), Path("/run/isoport/public"),
             *Path("/etc/systemd").glob("**/*.wants/isoport*")]
    expect([path for path in paths if path.exists() or path.is_symlink()], [])
    for unit in ("isoport.service", "isoport.socket"):
        expect((show("LoadState", unit), show("ActiveState", unit)), ("not-found", "inactive"))
