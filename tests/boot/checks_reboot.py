"""The checks of the second boot, which has cgroup v1."""

from pathlib import Path

from checks_service import defaults_follow_the_units_limits
from machine import ETC, STATE, add_isolate, blocks, check, clear_configuration, expect, purge, run, show


def start_counting() -> None:
    add_isolate("counter", blocks("docs/files.md", "lua")[0], grants={"files": ["../data"]})
    expect(run("systemctl reload isoport && isoport call counter 5"), "5")


@check("reboot", boot=2, starts_fresh=False, before_reboot=start_counting)
def the_service_starts_at_boot_with_its_state() -> None:
    expect((show("ActiveState"), show("NRestarts")), ("active", "0"))
    expect(run("isoport call counter 1"), "6")


@check("limits-cgroup-v1", boot=2)
def limits() -> None:
    assert Path("/sys/fs/cgroup/memory/memory.limit_in_bytes").exists()
    defaults_follow_the_units_limits()


@check("purge", boot=2)
def purging_leaves_nothing() -> None:
    daemon = show("MainPID")
    clear_configuration()
    (STATE / "state").touch()
    purge()
    paths = [ETC, STATE, Path(f"/proc/{daemon}"), Path("/run/isoport/public"),
             *Path("/etc/systemd").glob("**/*.wants/isoport*")]
    expect([path for path in paths if path.exists() or path.is_symlink()], [])
    for unit in ("isoport.service", "isoport.socket"):
        expect((show("LoadState", unit), show("ActiveState", unit)), ("not-found", "inactive"))
