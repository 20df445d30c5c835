"""usage: PYTHONPATH=tests/system/support python3 tests/system/tools/time_freeing.py [CASE...]

Fills a daemon with about 2 GiB, kills the tree that holds it, and prints the longest that an unrelated call
took until the memory was back with the system. The daemon is the one in $ISOPORT_BUILD.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import wire
from harness import ISOPORT, ISOPORTD, wait_until
from protocol_case import ECHO

# The script starts `count` children. A child runs the code, and then reports.
TREE = """
    local iso = require "isoport"
    local inbox = iso.port()
    iso.timer(0, function()
      for _ = 1, {count} do iso.spawn(function(parent) {code} iso.port() parent:send(true) end, inbox) end
      for _ = 1, {count} do inbox:receive() end
      iso.send("filled", true)
    end)
"""

INTERLEAVED = "kept = {} for n = 1, 330000 do kept[n] = {n, n} _ = n % 20 > 0 or iso.sleep(0) end"

# In the case `survivors`, a second tree lives on, and its objects lie between those that are freed.
CASES = {
    "small_objects": (50, "kept = {} for n = 1, 330000 do kept[n] = {n, n} end"),
    "interleaved": (50, INTERLEAVED),
    "survivors": (25, INTERLEAVED),
    "large_objects": (50, 'kept = {} for n = 1, 1000 do kept[n] = ("x"):rep(40000) end'),
    "isolates": (100_000, 'kept = ("x"):rep(8000)'),
    "messages": (128, 'local own, text = iso.port(), ("x"):rep(30000) for _ = 1, 520 do own:send(text) end'),
}


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024


def measure(name, folder, daemon):
    path = f"{folder}/socket"
    wait_until(Path(path).exists, "the daemon to listen")
    time.sleep(0.1)
    client = wire.Client(path)
    client.open("filled")
    client.request("spawn", path=f"{folder}/echo.lua", source=ECHO)
    count, code = CASES[name]
    trees = ["tree", "other"] if name == "survivors" else ["tree"]
    for tree in trees:
        client.request("spawn", path=f"{folder}/tree.lua", name=tree,
                       source=TREE.format(count=count, code=code))
    for _ in trees:
        client.receive()
    before, longest, began = resident_mib(daemon.pid), 0.0, time.monotonic()
    with subprocess.Popen([ISOPORT, "kill", "tree", "--descendants"], env={"ISOPORT_SOCKET": path}):
        while resident_mib(daemon.pid) > 64 and time.monotonic() < began + 6:
            sent = time.monotonic()
            client.call("echo", None)
            longest = max(longest, time.monotonic() - sent)
            time.sleep(0.002)
    print(f"{name}: from {before} MiB to {resident_mib(daemon.pid)} MiB in {time.monotonic() - began:.1f} s; "
          f"the longest call took {longest * 1000:.0f} ms", flush=True)


def main():
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            daemon = subprocess.Popen([ISOPORTD, "--socket", f"{folder}/socket", "--limit", "memory=4GiB"],
                                      stderr=subprocess.DEVNULL)
            try:
                measure(name, folder, daemon)
            finally:
                daemon.kill()
                daemon.wait()


if __name__ == "__main__":
    main()
