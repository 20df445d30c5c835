"""Support for tests that compile or install something. They use the build folder ($ISOPORT_BUILD), and the
$CC, $CFLAGS and $LDFLAGS that the daemon was built with."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import harness
from clean_environment import clean_environment

SOURCE, BUILD = harness.SOURCE, harness.BUILD
COMPILER = shlex.split(" ".join([os.environ.get("CC", "cc"), os.environ.get("CFLAGS", ""),
                                 os.environ.get("LDFLAGS", ""), "-Wall -Wextra -Werror"]))


def output_of(*command, **variables):
    """Runs a command with extra environment variables, asserts success, and returns its output."""
    # Without MAKEFLAGS, a nested make does not look for the job server of `make check`.
    result = subprocess.run(command, env={**clean_environment(os.environ), "MAKEFLAGS": "", **variables},
                            text=True, stdin=subprocess.DEVNULL, capture_output=True, process_group=0)
    if result.returncode != 0:
        raise AssertionError(f"{command} exited {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def class_folder(case):
    """Makes a temporary folder for `setUpClass`, which is deleted when the class's tests have run."""
    folder = tempfile.TemporaryDirectory(prefix="isoport-class-")
    case.addClassCleanup(folder.cleanup)
    return Path(folder.name)


class InstalledTest(harness.SystemTest):
    """Runs `make install` once for the class, with the folder `root` as DESTDIR."""

    @classmethod
    def setUpClass(cls):
        cls.root = class_folder(cls)
        output_of("make", "-C", BUILD, "install", f"DESTDIR={cls.root}")

    @classmethod
    def installed(cls, name):
        [path] = cls.root.rglob(name)
        return path
