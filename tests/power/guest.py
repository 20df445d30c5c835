"""A qemu guest that runs only the daemon, and whose every life ends in a power cut."""

import random
import socket
import subprocess
import time
from pathlib import Path
from typing import Optional

import harness
from relay import Relay
from volatile_disk import VolatileDisk

BOOT_SECONDS = 120
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check"


class Guest:
    """A `Machine` for the conductor. `folder` holds the files kernel, initramfs and disk."""

    transports = ("socket",)
    clock_error = 2.0  # the guest reads the time in whole seconds

    def __init__(self, test: harness.SystemTest, folder: Path) -> None:
        self.test, self.folder = test, folder
        self.disk = VolatileDisk((folder / "disk").read_bytes())
        self.has_syncs = True
        self.runs: list[harness.Process] = []

    def power_on(self, last_flush: Optional[int] = None) -> None:
        (port, guest_port), (disk, guest_disk) = socket.socketpair(), socket.socketpair()
        self.relay = Relay(port, self.test.socket_path)
        self.disk.power_on(disk, last_flush)
        arguments = KERNEL_ARGUMENTS + ("" if self.has_syncs else " LD_PRELOAD=/no_sync.so")
        # virtio-blk has no forced writes, so the guest must ask for every flush that it needs.
        with guest_port, guest_disk:
            self.runs.append(self.test.start_program(
                "qemu-system-x86_64", "-accel", "tcg", "-m", 256, "-nodefaults", "-nic", "none",
                "-display", "none", "-no-reboot", "-serial", "stdio", "-append", arguments,
                "-kernel", self.folder / "kernel", "-initrd", self.folder / "initramfs",
                "-blockdev", f"nbd,node-name=disk,server.type=fd,server.str={guest_disk.fileno()}",
                "-device", "virtio-blk-pci,drive=disk,write-cache=on",
                "-chardev", f"socket,id=port,fd={guest_port.fileno()}",
                "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=port",
                pass_fds=(guest_port.fileno(), guest_disk.fileno()), stdin=subprocess.DEVNULL))

        def has_booted() -> bool:
            self.test.assertIsNone(self.runs[-1].returncode, self.runs[-1])
            return self.relay.is_ready or bool(last_flush) and self.disk.has_stopped.is_set()

        harness.wait_until(has_booted, "the guest to boot", BOOT_SECONDS)

    def cut_power(self, choices: random.Random) -> None:
        self.test.assertIsNone(self.runs[-1].returncode, self.runs[-1])
        self.runs[-1].kill()
        self.relay.close()
        self.disk.power_off(choices)

    def boot(self, choices: random.Random) -> None:
        """Some boots are cut short, while the file system or the database is made or recovered."""
        if self.has_syncs and choices.random() < (0.15 if self.runs else 0.7):
            self.power_on(last_flush=choices.randint(1, 16))
            self.cut_power(choices)
        self.power_on()

    def end(self, choices: random.Random) -> None:
        """Most cuts come in a flush, which is first left unanswered for a while. Whatever the daemon confirms
        too early then has the time to leave the guest."""
        if choices.random() < 0.75:
            self.disk.stop_at_flush(choices.randint(1, 4))
            self.disk.has_stopped.wait(0.5)  # an idle guest flushes nothing
            time.sleep(choices.uniform(0.02, 0.15))
        self.cut_power(choices)

    def log(self) -> str:
        return "".join(f"== boot\n{run.stdout}{run.stderr}" for run in self.runs)
