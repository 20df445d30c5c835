"""The service under systemd: access, restarts, programs, limits, the journal, and a user's own daemon."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

from machine import (ECHO, ETC, STATE, add_isolate, attempt, blocks, check, configure, edit_unit, expect,
                     journal_priority, refused, run, show, status, wait_until, write)

MIB = 1 << 20
DEFAULT_START_LIMIT = 5  # systemd's


@check("access")
def a_deleted_account_loses_its_rule_and_stops_nothing() -> None:
    run("groupadd callers && groupadd leavers && useradd member -G callers && useradd leaver")
    add_isolate("echo", ECHO)
    configure({"access": [{"user": "leaver", "send": ["echo"]}, {"group": "leavers", "admin": True},
                          {"group": "callers", "send": ["echo"]}]})
    run("systemctl reload isoport")
    uid = run("id -u leaver")
    as_leaver = f"setpriv --reuid {uid} --regid nogroup --clear-groups isoport call echo 1"
    expect(run(as_leaver), "1")
    refused("runuser -u nobody -- isoport call echo 1", "denied")
    run("userdel leaver && groupdel leavers")
    for action in ("reload", "restart"):
        run(f"systemctl {action} isoport")
        expect(journal_priority('there is no user "leaver", so this rule grants nothing'), 4)
        refused(as_leaver, "denied")
        expect(run("runuser -u member -- isoport call echo 1"), "1")
    assert 'there is no group "leavers"' in run(f"isoportd --config {ETC}/isoport.json --check")


@check("crash")
def callers_wait_through_crashes_and_quick_restarts() -> str:
    add_isolate("echo", ECHO)
    run(f"for _ in $(seq {DEFAULT_START_LIMIT + 2}); do systemctl restart isoport || exit; done")
    daemon = int(show("MainPID"))
    assert daemon > 1
    started = time.monotonic()
    expect(run(f"kill -KILL {daemon} && isoport call echo 1"), "1")
    return f"answered {time.monotonic() - started:.1f} s after a kill"


@check("program")
def a_program_starts_on_demand_and_a_kill_fails_only_its_running_call() -> None:
    def program() -> Any:
        return json.loads(run("isoport programs --json"))[0]

    def received() -> int:
        return int(json.loads(run(f"isoport clients --json --filter pid={pid}"))[0]["received"])

    script = 'read -r number; [ "$number" != 0 ] || { touch "$0"; exec sleep 1000; }; echo "$number"'
    command = ["isoport", "serve", "worker", "--", "sh", "-c", script, str(STATE / "hanging")]
    configure({"programs": {"worker": {"command": command, "start": "on_demand"}}})
    run(f"isoportd --config {ETC}/isoport.json --check && systemctl reload isoport")
    expect(program()["state"], "stopped")
    expect(run("isoport call worker 7 --timeout 1m"), "7")
    pid = program()["pid"]
    expect(Path(f"/proc/{pid}").owner(), "isoport")
    expect(Path(f"/proc/{pid}/cgroup").read_text(), Path(f"/proc/{show('MainPID')}/cgroup").read_text())

    def call(number: int) -> "subprocess.Popen[str]":
        return subprocess.Popen(["isoport", "call", "worker", str(number), "--timeout", "2m"], text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    running = call(0)
    wait_until((STATE / "hanging").exists, "the first call to start")
    waiting = [call(number) for number in (1, 2, 3)]
    wait_until(lambda: received() == 5, "the other calls to reach the program")
    run(f"kill -KILL {pid}")
    assert "closed" in running.communicate()[0] and running.returncode
    expect([each.communicate()[0] for each in waiting], ["1\n", "2\n", "3\n"])
    expect((program()["state"], program()["restarts"]), ("running", 1))
    expect(journal_priority("the program worker has failed: it was killed by signal 9"), 4)


@check("crash-loop")
def the_service_recovers_by_itself_once_the_configuration_is_mended() -> str:
    add_isolate("echo", ECHO)
    write(ETC / "conf.d/broken.json", '{"isolats": {}}')
    started = time.monotonic()
    refused("systemctl restart isoport")
    while (restarts := int(show("NRestarts"))) <= DEFAULT_START_LIMIT:
        refused("isoport call echo 1", "cannot start", "journalctl")
    seconds = time.monotonic() - started
    assert restarts <= seconds, f"callers made the service spin: {restarts} starts in {seconds:.1f} s"
    expect(show("ActiveState", "isoport.socket"), "active")
    (ETC / "conf.d/broken.json").unlink()
    wait_until(lambda: show("ActiveState") == "active", "the service to start with no client's help")
    expect(run("isoport call echo 1"), "1")
    return f"{restarts} starts in {seconds:.0f} s"


def defaults_follow_the_units_limits() -> None:
    expect(status()["max_workers"], 2)
    add_isolate("echo", ECHO)
    edit_unit("MemoryMax=128M", "CPUQuota=100%")
    before = status()
    expect((before["limits"]["memory"], before["max_workers"]), (64 * MIB, 1))
    write(Path("/root/leak.lua"), 'local all = {}; while true do all[#all + 1] = ("x"):rep(1 << 16) end')
    refused("isoport run leak.lua --memory 1GiB", "memory")
    expect(run("isoport call echo 1"), "1")
    expect(status()["pid"], before["pid"])


@check("limits-cgroup-v2")
def limits() -> None:
    assert Path("/sys/fs/cgroup/cgroup.controllers").exists()
    defaults_follow_the_units_limits()


@check("journal")
def each_line_has_its_priority() -> None:
    add_isolate("talker", 'print("<0>just saying")', provides=[])
    add_isolate("failer", 'error("it broke", 0)', provides=[], restart="never")
    run("isoport reload")
    refused("runuser -u nobody -- isoport status", "denied")
    priorities = {"it broke": 3, "may not connect": 4, "reloaded": 5, "just saying": 6}
    expect({text: journal_priority(text) for text in priorities}, priorities)


@check("user-unit")
def a_users_own_daemon_keeps_files_and_recovers() -> None:
    run("useradd --create-home owner")
    uid = run("id -u owner")
    run(f"systemctl start user@{uid}")
    as_owner = f"runuser -u owner -- env XDG_RUNTIME_DIR=/run/user/{uid}"
    folder = Path("/home/owner/.config/isoport")
    try:
        run(f"{as_owner} systemctl --user enable --now isoport")
        write(folder / "counter.lua", blocks("docs/files.md", "lua")[0])
        write(folder / "isoport.json",
              '{"isolates": {"counter": {"script": "counter.lua", "grants": {"files": ["data"]}}}}')
        expect(run(f"{as_owner} sh -c 'systemctl --user reload isoport && isoport call counter 5'"), "5")
        expect((folder / "data/total.json").read_text(), "5")
        job = run(f"{as_owner} sh -c 'isoport queue create work && isoport enqueue work 1'")
        assert any(Path("/home/owner/.local/state/isoport").glob("*/isoport.db"))
        write(folder / "conf.d/broken.json", "{")
        attempt(f"{as_owner} sh -c 'for _ in $(seq {DEFAULT_START_LIMIT + 2}); do "
                "systemctl --user restart isoport; done'")
        refused(f"{as_owner} isoport call counter 5", "cannot start")
        (folder / "conf.d/broken.json").unlink()
        expect(run(f"{as_owner} isoport call counter 5"), "10")
        assert '"state":"waiting"' in run(f"{as_owner} isoport job {job}")
    finally:
        run(f"systemctl stop user@{uid}")
