"""Constants that depend on whether the daemon under test is a 32-bit or a 64-bit program."""

import os

import harness

with open(harness.ISOPORTD, "rb") as program:
    IS_32_BIT = program.read(5) == b"\x7fELF\x01"

LARGEST_SIZE = (1 << (31 if IS_32_BIT else 63)) - 1

# The default for the limit `memory`, outside a cgroup.
DEFAULT_MEMORY = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), LARGEST_SIZE + 1) // 2
