"""The manual's examples, taken from the installed pages and typed at the system service."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

from machine import (DEADLINE, DOCS, ETC, HERE, STATE, attempt, blocks, check, expect, refused, run,
                     wait_until, write)

COMMAND = re.compile(r"^\$ (.*<<'END'\n(?:.*\n)*?END|.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def pattern_of(shown: str) -> str:
    """`...` stands for any text. The figures in a listing vary, and so do the widths of its columns."""
    is_listing = shown.startswith("id ")
    words = [r"\d+" if is_listing and word.isdigit() else re.escape(word) for word in shown.split()]
    return r"\s+".join(words).replace(re.escape("..."), ".+")


def follow(page: str, skipped: tuple[str, ...] = (), prints_an_id: str = "") -> None:
    """Types a page's console blocks into one shell, but for the commands that start as one in `skipped`."""
    steps = [step for block in blocks(page, "console") for step in COMMAND.findall(block)
             if not step[0].startswith(skipped)]
    assert steps, f"{page} has no commands"
    script = "".join(f'{command}\necho "[status $?]"\n' for command, _ in steps)
    results = re.findall(r"(?s)(.*?)\[status (\d+)\]\n", attempt(script).output)
    expect(len(results), len(steps))
    for (command, shown), (printed, status) in zip(steps, results):
        pattern = r"\d+" if command == prints_an_id else pattern_of(shown)
        assert re.fullmatch(pattern, printed.strip()), f"{command}\nprinted {printed!r}, not {shown!r}"
        assert (status != "0") == shown.startswith("isoport: "), f"{command}\nexited {status}"


def dial(port: int) -> socket.socket:
    def connect() -> socket.socket | None:
        try:
            return socket.create_connection(("127.0.0.1", port), DEADLINE)
        except ConnectionRefusedError:
            return None

    connection = wait_until(connect, f"a listener on port {port}")
    assert connection
    return connection


@check("manual-readme")
def readme() -> None:
    [talk] = (block for block in blocks("README.md", "sh") if "isoport spawn" in block)
    shutil.copytree(DOCS / "examples", "/root/checkout/conf/examples", dirs_exist_ok=True)
    printed = run(f"set -e; cd /root/checkout; exec 3>&1 >output\n{talk}\n"
                  "timeout 60 sh -c 'until grep -q door output; do sleep 0.1; done'; kill %1; cat output >&3")
    assert re.match(r"\d+\n5\n\d+\n(?s:.*) counter (?s:.*) events ", printed), printed
    assert '{"door":"open"}' in printed, printed


@check("manual-getting-started")
def getting_started() -> None:
    follow("docs/getting-started.md", skipped=("export ", "isoportd &"))


@check("manual-operating")
def operating() -> None:
    installing = ("scripts/package", "apt-get", "autoreconf")
    without_systemd = ("isoportd --config /etc/isoport/isoport.json &", "kill %1")
    checked_elsewhere = ("journalctl", "systemctl --user")
    follow("docs/operating.md", installing + without_systemd + checked_elsewhere, "isoport reload counter")
    refused("isoport status", "no daemon")


@check("manual-files")
def files() -> None:
    write(Path("/root/counter.lua"), blocks("docs/files.md", "lua")[0])
    follow("docs/files.md")
    expect((STATE / "data/total.json").read_text(), "10")


@check("manual-sockets")
def sockets() -> None:
    write(Path("/root/echo.lua"), blocks("docs/sockets.md", "lua")[0])
    with subprocess.Popen(blocks("docs/sockets.md", "sh")[0].split()) as server:
        try:
            with dial(8080) as peer:
                peer.sendall(b"hello\n")
                expect(peer.recv(100), b"hello\n")
        finally:
            server.terminate()


@check("manual-modules")
def modules() -> None:
    [commands] = blocks("docs/modules.md", "sh")
    without_compiling = "\n".join(line for line in commands.splitlines() if not line.startswith("cc "))
    expect(run(f"set -e; cd {HERE}\n{without_compiling}").split()[1:], ["1"])
    shutil.copy(HERE / "resolver.so", ETC)
    write(ETC / "conf.d/resolver.json", '{"isolates": {"resolver": {"module": "../resolver.so"}}}')
    run("systemctl reload isoport")
    assert '"127.0.0.1"' in run("""isoport call resolver '"localhost"'""")


@check("manual-gateway")
def gateway() -> None:
    run(f"dpkg --force-unsafe-io --install {HERE}/packages/libisoport0_*.deb")
    follow("docs/gateway.md")
    with subprocess.Popen(["python3", str(DOCS / "examples/gateway/alerts.py"), "80"], text=True,
                          stdout=subprocess.PIPE, env={"PYTHONPATH": str(HERE)}) as alerts:
        try:
            assert alerts.stdout and alerts.stdout.readline().startswith("watching")
            with dial(7070) as device:
                device.sendall(b"boiler 71.5 C\nboiler 84.5 C\n")
                expect(alerts.stdout.readline(), "ALERT readings.boiler is at 84.5 C\n")
        finally:
            alerts.terminate()
    run("systemctl restart isoport")
    expect(run(str(HERE / "query")).splitlines()[1].split(),
           ["2", "84.5", "71.5", "78.0", "84.5", "statistics.boiler"])
    expect(len(run("isoport jobs uplink").splitlines()), 3)
