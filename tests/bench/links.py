"""Sets up each way for two processes to talk, with a private broker where it needs one."""

import getpass
import json
from dataclasses import dataclass

from rig import Rig, Word, find


@dataclass(frozen=True)
class Link:
    program: str  # exchange.c, linked for this peer
    address: str
    broker_pid: int = 0


def isoport(rig: Rig, *options: Word) -> Link:
    path = rig.folder / "isoport"
    rig.environment["ISOPORT_SOCKET"] = str(path)
    rig.environment["XDG_STATE_HOME"] = str(rig.folder / "state")
    rig.environment.pop("STATE_DIRECTORY", None)
    return Link("isoport", str(path), rig.start_unix_server(path, rig.build / "isoportd", *options))


def isoport_socket(rig: Rig) -> Link:
    rig.environment["ISOPORT_TRANSPORT"] = "socket"
    return isoport(rig)


def nats(rig: Rig, *options: Word) -> Link:
    # NATS cuts off a subscriber that falls behind, so give it room. It picks a port and writes it to a file.
    settings = rig.folder / "nats.conf"
    settings.write_text("listen: 127.0.0.1:-1\nmax_payload: 8MB\nmax_pending: 2GB\nwrite_deadline: '60s'\n")

    def ports() -> str:
        return "".join(path.read_text() for path in rig.folder.glob("*.ports"))

    pid = rig.start_server(lambda: bool(ports()), str(find("nats-server")), "--config", settings,
                           "--ports_file_dir", rig.folder, *options)
    return Link("nats", json.loads(ports())["nats"][0], pid)


def isoport_cluster(rig: Rig) -> Link:
    """Two daemons, joined through the same server as the plain NATS contender's."""
    url, paths = nats(rig).address, [rig.folder / node for node in ("client", "server")]
    for path in paths:
        settings = path.with_suffix(".json")
        settings.write_text(json.dumps({"cluster": {"node": path.name, "servers": [url], "export": ["*"]}}))
        rig.start_unix_server(path, rig.build / "isoportd", "--socket", path, "--config", settings)
    return Link("isoport", ",".join(map(str, paths)))


def mosquitto(rig: Rig) -> Link:
    # Without `user`, a server that root starts changes to a user that cannot enter the folder.
    path, settings = rig.folder / "mosquitto", rig.folder / "mosquitto.conf"
    settings.write_text(f"listener 0 {path}\nallow_anonymous true\nuser {getpass.getuser()}\n"
                        "max_queued_messages 0\nsys_interval 0\nlog_type error\nlog_type warning\n")
    return Link("mosquitto", str(path), rig.start_unix_server(path, str(find("mosquitto")), "-c", settings))


def redis(rig: Rig, *options: Word) -> Link:
    path = rig.folder / "redis"
    pid = rig.start_unix_server(path, "redis-server", "--port", 0, "--unixsocket", path, "--save", "",
                                "--client-output-buffer-limit", "pubsub 0 0 0", *options)
    return Link("redis", str(path), pid)


def dbus(rig: Rig) -> Link:
    path = rig.folder / "dbus"
    address = f"unix:path={path}"
    pid = rig.start_unix_server(path, "dbus-daemon", "--session", "--nofork", "--address", address)
    return Link("dbus", address, pid)


def dbus_broker(rig: Rig) -> Link:
    path = rig.folder / "dbus"
    rig.start_resident(rig.program("dbus-controller"), path)
    return Link("dbus", f"unix:path={path}")


def zeromq(rig: Rig) -> Link:
    return Link("zeromq", f"ipc://{rig.folder}/zeromq")


def bare_socket(rig: Rig) -> Link:
    return Link("socket", str(rig.folder / "socket"))
