"""A disk that a test can stall, slow down, fill and break, through the preloaded tests/modules/slow_disk.c.

    disk = FaultyDisk(self)              # before the daemon starts
    with disk.stalled():
        request = client.start_request("enqueue", name="work", message=1)
        disk.wait_for_sync()             # the daemon is now inside its sync
    with disk.failing_syncs(), self.refused("failed"):
        client.request("enqueue", name="work", message=2)

`only` is a pattern for the paths to affect, such as "*-wal" or "*/isoport.db".
"""

import contextlib
import functools
import os
import shlex
import tempfile
from pathlib import Path

import harness
from build_tree import output_of


@functools.cache
def _library_folder(name):
    """Compiles a library once for each test process. Every user may read it."""
    folder = tempfile.TemporaryDirectory(prefix="isoport-disk-")
    os.chmod(folder.name, 0o755)
    # No CFLAGS: a sanitizer in the library would have to be loaded into every program that the test starts.
    output_of(*shlex.split(os.environ.get("CC", "cc")), "-shared", "-fPIC", "-o",
              Path(folder.name) / f"{name}.so", harness.SOURCE / f"tests/modules/{name}.c")
    return folder


def preload(test, name):
    """Has every program that the test starts from now on load tests/modules/NAME.c."""
    test.environment["LD_PRELOAD"] = str(Path(_library_folder(name).name) / f"{name}.so")
    test.environment["ASAN_OPTIONS"] = test.environment.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"


class FaultyDisk:
    """Applies to every program that the test starts from now on."""

    def __init__(self, test):
        self._folder = test.folder / "faulty-disk"
        self._folder.mkdir()
        switches = ("SLOW_DISK", "SLOW_DISK_REACHED", "FAILING_SYNC", "FAILING_ONCE", "FULL_DISK",
                    "SLOW_WRITE", "SYNC_DELAY", "SYNC_LOG")
        test.environment.update({name: str(self._folder / name) for name in switches})
        preload(test, "slow_disk")
        (self._folder / "SYNC_LOG").touch()

    @contextlib.contextmanager
    def _switched_on(self, name, text):
        draft = self._folder / "draft"
        draft.write_text(text)
        draft.rename(self._folder / name)
        try:
            yield
        finally:
            (self._folder / name).unlink()

    def stalled(self, only=""):
        """Syncs wait until the block ends."""
        (self._folder / "SLOW_DISK_REACHED").unlink(missing_ok=True)
        return self._switched_on("SLOW_DISK", only)

    def stalled_writes(self):
        """SQLite's writes wait until the block ends, so a daemon that is killed in it has not made them."""
        return self._switched_on("SLOW_WRITE", "")

    def wait_for_sync(self):
        """Inside `stalled`, waits until a sync has begun to wait."""
        harness.wait_until((self._folder / "SLOW_DISK_REACHED").exists, "a sync to stall")

    def failing_syncs(self, only=""):
        """Syncs fail with EIO until the block ends. That includes a stalled sync that is released in it."""
        return self._switched_on("FAILING_SYNC", only)

    def fail_next_sync(self):
        """One sync fails with EIO, which may be one that is stalled now."""
        (self._folder / "FAILING_ONCE").touch()

    def full(self, only=""):
        """SQLite's writes fail with ENOSPC until the block ends."""
        return self._switched_on("FULL_DISK", only)

    def slow(self, seconds):
        """Each sync takes that long until the block ends."""
        return self._switched_on("SYNC_DELAY", str(round(seconds * 1000)))

    @property
    def synced(self):
        """The path of each sync that has succeeded so far, in order."""
        return [Path(line) for line in (self._folder / "SYNC_LOG").read_text().splitlines()]
