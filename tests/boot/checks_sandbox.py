"""What the unit's sandbox refuses says what to change, and works once that is changed."""

import re
import shutil
from pathlib import Path

from machine import (ECHO, ETC, HERE, STATE, add_isolate, blocks, check, edit_unit, expect, journal_priority,
                     refused, run, show, write)

CHECK = "isoportd --config /etc/isoport/isoport.json --check"

EVERY_FILE_OPERATION = """
local iso, fs = require "isoport", require "isoport.fs"
iso.register("files", iso.port(function(folder)
  fs.mkdir(folder .. "/inner")
  fs.write(folder .. "/inner/a", "1")
  fs.append(folder .. "/inner/a", "2")
  fs.replace(folder .. "/kept", fs.read(folder .. "/inner/a"))
  local names = fs.list(folder .. "/inner")
  fs.remove(folder .. "/inner/a")
  return { names, fs.stat(folder .. "/kept").size }
end))
"""

# Listens on the address that it is given, and greets whoever connects.
GREETER = """
local iso, net = require "isoport", require "isoport.net"
local server = net.listen(...)
while true do
  local peer <close> = server:accept()
  peer:write("hello")
end
"""


def spawn_greeter(address: str) -> str:
    write(Path("/root/greeter.lua"), GREETER)
    return f"""isoport spawn /root/greeter.lua '"{address}"' --grant listen={address}"""


def greeting_for_nobody(path: str) -> str:
    program = f"from socket import *; s = socket(AF_UNIX); s.connect('{path}'); print(s.recv(5).decode())"
    return f'runuser -u nobody -- python3 -S -c "{program}"'


@check("files")
def every_operation_works_in_a_relative_folder() -> None:
    add_isolate("files", EVERY_FILE_OPERATION, grants={"files": ["data"]})
    assert run(CHECK).startswith("ok: ")
    run("systemctl reload isoport")
    expect(run("""isoport call files '"data"'"""), '[["a"],2]')
    expect((STATE / "data/kept").read_text(), "12")


@check("files-shared-memory")
def a_folder_in_dev_shm_outlasts_a_restart() -> None:
    add_isolate("files", EVERY_FILE_OPERATION, grants={"files": ["/dev/shm/files"]})
    run("install -d -o isoport /dev/shm/files && isoport reload")
    run("""isoport call files '"/dev/shm/files"' && systemctl restart isoport""")
    expect(run("cat /dev/shm/files/kept"), "12")


@check("files-elsewhere")
def a_folder_outside_the_files_folder_needs_read_write_paths() -> None:
    add_isolate("files", EVERY_FILE_OPERATION, grants={"files": ["/srv/shared"]})
    refused(CHECK, "/srv/shared does not exist", "give that user access")
    run("groupadd readers && install -d -o isoport /srv/shared && "
        "install -o isoport -g readers -m 640 /dev/null /srv/shared/kept && isoport reload")
    assert "but not write there: Read-only file system" in run(CHECK)
    refused("""isoport call files '"/srv/shared"'""", "Read-only file system", "ReadWritePaths=")
    edit_unit("ReadWritePaths=/srv/shared", "SupplementaryGroups=readers")
    assert run(CHECK).startswith("ok: ")
    run("""isoport call files '"/srv/shared"'""")
    expect(run("stat -c '%G %a %s' /srv/shared/kept"), "readers 640 2")


@check("check-as-the-service")
def the_check_reads_as_the_services_user() -> None:
    add_isolate("echo", ECHO)
    for path in (ETC / "echo.lua", ETC / "conf.d/echo.json"):
        path.chmod(0o600)
        refused(CHECK, path.name, "Permission denied", "let that user read the file")
        path.chmod(0o644)
    assert "run the check as root" in run(f"runuser -u nobody -- {CHECK}")
    write(Path("/tmp/echo.lua"), ECHO)
    add_isolate("echo", ECHO, script="/tmp/echo.lua")
    refused(CHECK, "PrivateTmp=")
    # A copy of the configuration is not the service's, so root checks it as root.
    run(f"cp -r {ETC} /root/copy && isoportd --config /root/copy/isoport.json --check")


def spawn_from(folder: Path, advice: str) -> None:
    """A lone script works there. One that needs files beside it fails with the advice."""
    write(folder / "echo.lua", ECHO)
    write(folder / "helper.lua", "return 7")
    write(folder / "main.lua", 'print(require "helper")')
    shutil.copy(HERE / "tally.so", folder)
    expect(run(f"cd {folder} && isoport spawn echo.lua >/dev/null && isoport call echo 1"), "1")
    refused(f"cd {folder} && isoport run main.lua", advice)
    refused(f"cd {folder} && isoport spawn tally.so", advice)
    expect(run(f"cp {folder}/*.lua {ETC} && isoport run {ETC}/main.lua"), "7")
    write(folder / "counter.lua", blocks("docs/files.md", "lua")[0])
    refused(f"cd {folder} && isoport spawn counter.lua --grant files=data", f"grant a folder under {STATE}")


@check("private-home")
def private_home() -> None:
    run("install -d -m 700 /home/private")
    spawn_from(Path("/home/private"), "let that user read the file and enter the folders above it")


@check("private-tmp")
def private_tmp() -> None:
    spawn_from(Path("/tmp"), "PrivateTmp=")
    refused(spawn_greeter("/tmp/greeter.sock"), "PrivateTmp=", "/run/isoport/public")
    add_isolate("echo2", ECHO, provides=[], grants={"files": ["/tmp/shared"]})
    for command in (CHECK, "isoport reload"):
        refused(command, "PrivateTmp=", "lost at each stop")
    # The administrator shares that one folder, and writes the daemon's option in its other form.
    run("install -d -o isoport /srv/tmp")
    edit_unit("BindPaths=/srv/tmp:/tmp/shared",
              "ExecStart=", f"ExecStart=isoportd --config={ETC}/isoport.json")
    assert "run the check as root" in run(f"runuser -u nobody -- {CHECK}")
    assert run(CHECK).startswith("ok: ")


@check("low-port")
def a_low_port_works_with_the_settings_that_the_error_gives() -> None:
    error = refused(spawn_greeter("127.0.0.1:80"), "systemctl edit isoport")
    add_isolate("greeter", GREETER, message="127.0.0.1:80", provides=[], grants={"listen": ["127.0.0.1:80"]})
    refused(CHECK, "AmbientCapabilities=")
    edit_unit(*re.findall(r"\w+=CAP_\w+", error))
    assert run(CHECK).startswith("ok: ")
    expect(run("isoport start greeter && cat </dev/tcp/127.0.0.1/80"), "hello")


@check("unix-socket")
def other_users_reach_a_socket_in_the_public_folder_only() -> None:
    refused(spawn_greeter("/run/greeter.sock"), "denied", "listen in /run/isoport/public")
    run(spawn_greeter(f"{STATE}/greeter.sock"))
    refused(greeting_for_nobody(f"{STATE}/greeter.sock"), "Permission denied")
    journal_priority("if others need to, listen in /run/isoport/public")
    public = "/run/isoport/public/greeter.sock"
    add_isolate("greeter", GREETER, message=public, provides=[], grants={"listen": [public]})
    assert run(CHECK).startswith("ok: ")
    run("systemctl restart isoport && isoport start greeter")
    expect(run(greeting_for_nobody(public)), "hello")


@check("sandbox-allows-the-rest")
def the_other_features_work_in_the_sandbox() -> None:
    write(Path("/root/network.lua"), """
        local net = require "isoport.net"
        local ipv6 <close> = net.listen("[::1]:8081")
        local ipv4 <close> = net.listen("127.0.0.1:8081")
        net.connect("[::1]:8081"):close()
        net.connect("localhost:8081"):close()
        local udp <close> = net.udp("127.0.0.1:8081")
        udp:send("datagram", "127.0.0.1:8081")
        print((udp:receive(60000)))
    """)
    expect(run("isoport run network.lua --grant 'listen=*' --grant 'connect=*'"), "datagram")
    # A signal preempts the script that loops.
    write(Path("/root/loop.lua"), 'local iso = require "isoport"; iso.sleep(0); while true do end')
    run("isoport spawn loop.lua --name loop && isoport kill loop")
    assert '"transport":"shm"' in run("ISOPORT_TRANSPORT=shm isoport clients --json")
    limits = Path(f"/proc/{show('MainPID')}/limits").read_text()
    [(soft, hard)] = re.findall(r"Max open files +(\d+) +(\d+)", limits)
    expect(soft, hard)
