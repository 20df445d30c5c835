"""What the checks share: their list, and an administrator's commands on the booted guest."""

import json
import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Optional, TypeVar

T = TypeVar("T")
HERE = Path(__file__).parent
ETC = Path("/etc/isoport")
STATE = Path("/var/lib/isoport")
DOCS = Path("/usr/share/doc/isoport")
DROP_IN = Path("/etc/systemd/system/isoport.service.d/check.conf")
DEADLINE = 120  # Seconds. The guest is emulated, on a machine that may be busy.

ECHO = 'local iso = require "isoport"; iso.register("echo", iso.port(function(value) return value end))'

# It fails by raising an exception, and may return a note for its line of the report.
CheckFunction = Callable[[], Optional[str]]


@dataclass
class Check:
    name: str
    run: CheckFunction
    boot: int
    starts_fresh: bool
    before_reboot: Optional[Callable[[], None]]


CHECKS: list[Check] = []


def check(name: str, boot: int = 1, starts_fresh: bool = True,
          before_reboot: Optional[Callable[[], None]] = None) -> Callable[[CheckFunction], CheckFunction]:
    """Adds a check for that boot. One that starts fresh finds the machine as `reset` leaves it."""
    def add(function: CheckFunction) -> CheckFunction:
        CHECKS.append(Check(name, function, boot, starts_fresh, before_reboot))
        return function

    return add


@dataclass
class Result:
    status: int
    output: str  # Standard output and standard error together.


def attempt(command: str) -> Result:
    # A file, since a background job would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        status = subprocess.call(["bash", "-c", command], stdin=subprocess.DEVNULL, stdout=output,
                                 stderr=output, timeout=DEADLINE)
        output.seek(0)
        return Result(status, output.read().decode(errors="replace"))


def run(command: str) -> str:
    """Returns the output of a command that must succeed."""
    result = attempt(command)
    assert result.status == 0, f"{command}: {result}"
    return result.output.strip()


def refused(command: str, *words: str) -> str:
    """Returns the output of a command that must fail, and print each of the words."""
    result = attempt(command)
    assert result.status != 0 and all(word in result.output for word in words), f"{command}: {result}"
    return result.output


def expect(actual: object, wanted: object) -> None:
    assert actual == wanted, f"expected {wanted!r}, found {actual!r}"


def wait_until(condition: Callable[[], T], what: str) -> T:
    end = time.monotonic() + DEADLINE / 2
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def configure(config: dict[str, Any]) -> None:
    write(ETC / "conf.d/check.json", json.dumps(config))


def add_isolate(name: str, source: str, **entry: Any) -> None:
    """Writes its script and its entry, and does not reload."""
    write(ETC / f"{name}.lua", source)
    config = {"isolates": {name: {"script": f"../{name}.lua", **entry}}}
    write(ETC / f"conf.d/{name}.json", json.dumps(config))


def edit_unit(*settings: str) -> None:
    """As `systemctl edit isoport`, followed by a restart."""
    write(DROP_IN, "\n".join(["[Service]", *settings, ""]))
    run("systemctl daemon-reload && systemctl restart isoport")


def show(name: str, unit: str = "isoport.service") -> str:
    return run(f"systemctl show --value --property {name} {unit}")


def status() -> Any:
    return json.loads(run("isoport status"))


def journal_priority(text: str) -> int:
    """Waits for a line of the running daemon's that has this text, and returns its priority."""
    command = f"journalctl -o json _SYSTEMD_INVOCATION_ID={show('InvocationID')}"

    def matches() -> list[Any]:
        return [entry for entry in map(json.loads, run(command).splitlines()) if text in entry["MESSAGE"]]

    return int(wait_until(matches, f"{text!r} in the journal")[0]["PRIORITY"])


def blocks(page: str, language: str) -> list[str]:
    """The code blocks of an installed page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def is_installed() -> bool:
    return Path("/usr/bin/isoportd").exists()


def install(folder: str = "packages") -> None:
    run(f"dpkg --force-unsafe-io --install {HERE}/{folder}/isoport_*.deb")


def purge() -> None:
    run("dpkg --force-unsafe-io --purge isoport")


def clear_configuration() -> None:
    for path in [*ETC.glob("*"), *ETC.glob("conf.d/*"), *STATE.glob("*")]:
        if path.is_file():
            if path != ETC / "isoport.json":
                path.unlink()
        elif path.exists() and path != ETC / "conf.d":
            shutil.rmtree(path)


def reset() -> None:
    """Leaves a newly started service, with the package's own unit and configuration and no state."""
    if not is_installed():
        install()
    if DROP_IN.exists():
        DROP_IN.unlink()
        run("systemctl daemon-reload")
    run("systemctl stop isoport.service")
    clear_configuration()
    run("systemctl reset-failed && systemctl start isoport.service")
