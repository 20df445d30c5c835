"""File descriptors as values in messages, and sealed memfds."""

from __future__ import annotations

import fcntl
import mmap
import os
from contextlib import suppress
from functools import cache
from typing import IO, Any, NoReturn, Protocol, Union

from ._errors import Invalid

MAX_DESCRIPTORS = 64  # In one message.

# With these seals, no holder can change the bytes or cause a SIGBUS in a reader.
_NEEDED_SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK


class HasFileno(Protocol):
    def fileno(self) -> int:
        """The number of the file descriptor."""


def _number_of(file: Union[int, HasFileno]) -> int:
    return file if isinstance(file, int) else file.fileno()


class Descriptor:
    """An open file that can travel in a message. It owns one file descriptor, and closes it at `close`, at
    the end of a `with` block, or when the program drops the object. Sending it does not close it."""

    _number = -1

    def __init__(self, file: Union[int, HasFileno]) -> None:
        """Duplicates the descriptor of a file, a socket or a number. The original stays the caller's."""
        self._number = os.dup(_number_of(file))

    @classmethod
    def adopt(cls, number: int) -> Descriptor:
        """Takes ownership of a file descriptor, which the caller must no longer close."""
        descriptor = cls.__new__(cls)
        descriptor._number = number
        return descriptor

    @property
    def closed(self) -> bool:
        return self._number < 0

    def fileno(self) -> int:
        """The number, which is valid only while the program keeps this object open."""
        if self._number < 0:
            raise ValueError("the descriptor is closed")
        return self._number

    def detach(self) -> int:
        """Gives the number, which the caller must close. This object then counts as closed."""
        number, self._number = self.fileno(), -1
        return number

    def open(self, mode: str = "r", **options: Any) -> IO[Any]:
        """Hands the descriptor over to a new file object. The arguments are those of the built-in `open`."""
        # With an opener, a bad argument leaves the descriptor with exactly one owner.
        return open(repr(self), mode, opener=lambda *_: self.detach(), **options)

    def close(self) -> None:
        number, self._number = self._number, -1
        if number >= 0:
            os.close(number)

    def __enter__(self) -> Descriptor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._number >= 0:
            with suppress(OSError):
                self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Descriptor cannot be copied or pickled: Descriptor(other) duplicates one")

    def __repr__(self) -> str:
        return "<isoport.Descriptor, closed>" if self.closed else f"<isoport.Descriptor {self._number}>"


class ReceivedBatch:
    """The descriptors that came with one read. The batch owns them only after `adopt`, so an interrupted read
    can build it again without closing any of them twice."""

    def __init__(self, numbers: list[int], is_truncated: bool) -> None:
        self._numbers = numbers
        self.is_truncated = is_truncated
        self.descriptors = [Descriptor.adopt(-1) for _ in numbers]

    def adopt(self) -> None:
        """May be repeated until the program has the descriptors."""
        for descriptor, number in zip(self.descriptors, self._numbers):
            descriptor._number = number
        self._numbers = []


def make_sealed(data: Union[bytes, bytearray, memoryview]) -> Descriptor:
    """Copies `data` into a memfd that nobody can change. Sending it then costs the same at any size."""
    view = memoryview(data)
    rest = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
    sealed = Descriptor.adopt(os.memfd_create("isoport", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING))
    written = 0
    while written < len(rest):
        written += os.pwrite(sealed.fileno(), rest[written:], written)
    fcntl.fcntl(sealed, fcntl.F_ADD_SEALS, _NEEDED_SEALS | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return sealed


@cache
def _memfd_device() -> int:
    """A memfd of huge pages is on another device. Reading one raises SIGBUS if no page is left for a hole."""
    with Descriptor.adopt(os.memfd_create("isoport", os.MFD_CLOEXEC)) as memfd:
        return os.fstat(memfd.fileno()).st_dev


def map_sealed(descriptor: Union[int, HasFileno]) -> memoryview:
    """Maps a sealed memfd for reading, without a copy. The view stays valid after the descriptor is closed.

    Raises `Invalid` if the sender could still change the file.
    """
    number = _number_of(descriptor)
    if os.fstat(number).st_dev != _memfd_device():
        raise Invalid("cannot map the descriptor: it is not a memfd of ordinary pages")
    seals = fcntl.fcntl(number, fcntl.F_GET_SEALS)
    if seals & _NEEDED_SEALS != _NEEDED_SEALS:
        raise Invalid("cannot map the descriptor: it is not sealed against writing and shrinking")
    size = os.fstat(number).st_size  # Only now is it certain not to shrink.
    # Before Linux 6.7, a shared mapping of a write-sealed file is refused even for reading.
    return memoryview(mmap.mmap(number, size, mmap.MAP_PRIVATE, mmap.PROT_READ) if size else b"")
