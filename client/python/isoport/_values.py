"""Messages as Python values, and their msgpack encoding."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Optional, Union

import msgpack  # type: ignore

from ._descriptors import MAX_DESCRIPTORS, Descriptor
from ._errors import Invalid, Limit, TooLarge

_PORT_EXT, _CAPABILITY_EXT, _DESCRIPTOR_EXT, _ID_SIZE = 1, 2, 98, 8


@dataclass(frozen=True, order=True)
class Port:
    """Whoever has a port may send to it. It can travel inside a message."""
    id: int

    def __int__(self) -> int:
        return self.id


@dataclass(frozen=True, order=True)
class Capability:
    """The right to pause or to end an isolate, or a pause's token."""
    id: int

    def __int__(self) -> int:
        return self.id


@dataclass(frozen=True)
class Ext:
    """A msgpack extension value that isoport gives no meaning."""
    code: int
    data: bytes


@dataclass(frozen=True)
class Map:
    """A map that no dict can hold: a key is itself a map, or two are equal in Python, as 1 and True are."""
    pairs: list[tuple[Any, Any]]


@dataclass(frozen=True)
class Packed:
    """A whole message as msgpack. One arrives only if it holds a timestamp that `msgpack` refuses."""
    data: bytes


Address = Union[str, Port, int]


class _PairsAsDict(dict[Any, Any]):
    """msgpack writes a nested map only for a dict, and calls only these two methods of a subclass."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self._pairs = pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def items(self) -> Any:
        return self._pairs


def _to_msgpack(found: list[Descriptor], value: Any) -> Any:
    """Appends a descriptor to `found`, and encodes its index there."""
    if isinstance(value, Descriptor):
        found.append(value)
        return msgpack.ExtType(_DESCRIPTOR_EXT, (len(found) - 1).to_bytes(_ID_SIZE, "big"))
    if isinstance(value, (Port, Capability)):
        code = _PORT_EXT if isinstance(value, Port) else _CAPABILITY_EXT
        return msgpack.ExtType(code, value.id.to_bytes(_ID_SIZE, "big"))
    if isinstance(value, Ext):
        if not -128 <= value.code <= 127:
            raise ValueError(f"ext type {value.code} is not between -128 and 127")
        return msgpack.ExtType._make((value.code, bytes(value.data)))  # The constructor refuses one below 0.
    if isinstance(value, Map):
        return _PairsAsDict(value.pairs)
    if isinstance(value, int):
        raise OverflowError("an integer does not fit in 64 bits")
    raise TypeError(f"msgpack has no form for a value of type {type(value).__name__}")


def _from_ext(code: int, data: bytes) -> Any:
    if len(data) == _ID_SIZE and code in (_PORT_EXT, _CAPABILITY_EXT):
        return (Port if code == _PORT_EXT else Capability)(int.from_bytes(data, "big"))
    return Ext(code, data)


def _from_ext_in_batch(batch: list[Descriptor], code: int, data: bytes) -> Any:
    return batch[int.from_bytes(data, "big")] if code == _DESCRIPTOR_EXT else _from_ext(code, data)


def _as_key(value: Any) -> Any:
    return tuple(map(_as_key, value)) if isinstance(value, list) else value


def _from_pairs(pairs: Any) -> Any:
    pairs = list(pairs)
    try:
        mapping = dict(pairs)
    except TypeError:
        try:
            mapping = {_as_key(key): value for key, value in pairs}
        except TypeError:
            return Map(pairs)
    return mapping if len(mapping) == len(pairs) else Map(pairs)


def _duplicate(descriptors: list[Descriptor]) -> list[Descriptor]:
    """The program may close its own descriptors before the message is written."""
    if len(descriptors) > MAX_DESCRIPTORS:
        raise TooLarge(f"a message may hold {MAX_DESCRIPTORS} descriptors, not {len(descriptors)}",
                       delivered=False)
    if any(descriptor.closed for descriptor in descriptors):
        raise Invalid("cannot send a descriptor that is closed", delivered=False)
    try:
        return list(map(Descriptor, descriptors))
    except OSError as cause:
        raise Limit(f"cannot duplicate a descriptor to send it: {cause.strerror}", delivered=False) from None


class Encoder:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._idle: Optional[tuple[Any, list[Descriptor]]] = None  # A packer, and its hook's `found`.

    def encode(self, value: Any, batch: Optional[list[Descriptor]] = None) -> bytes:
        """Puts duplicates of the value's descriptors in the empty `batch`, or refuses them without one."""
        if isinstance(value, Packed):
            return value.data
        # A packer that was interrupted may hold half a value, so only one that finished is kept.
        idle, self._idle = self._idle, None
        if idle is None:
            found: list[Descriptor] = []
            idle = (msgpack.Packer(default=partial(_to_msgpack, found)), found)
        packer, found = idle
        try:
            encoded: bytes = packer.pack(value)
        except (TypeError, ValueError, OverflowError, RecursionError) as cause:
            raise Invalid(f"cannot encode the message: {cause}", delivered=False) from cause
        if found:
            if batch is None:
                raise Invalid("a request or a job cannot hold a descriptor", delivered=False)
            batch += _duplicate(found)
            found.clear()
        self._idle = idle
        return encoded


ExtHook = Callable[[int, bytes], Any]


def _decode(data: Union[bytes, bytearray], ext_hook: ExtHook) -> Any:
    return msgpack.unpackb(data, strict_map_key=False, ext_hook=ext_hook, object_pairs_hook=_from_pairs)


def decode_message(data: Union[bytes, bytearray], ext_hook: ExtHook = _from_ext) -> Any:
    """The message's value, or `Packed` if it cannot be decoded."""
    try:
        return _decode(data, ext_hook)
    except ValueError:
        return Packed(bytes(data))


def decode_frame(data: bytearray, batch: Optional[list[Descriptor]]) -> Any:
    """The frame's elements. An element that cannot be decoded becomes `Packed`, and the rest is kept."""
    ext_hook: ExtHook = _from_ext
    if batch:
        ext_hook = partial(_from_ext_in_batch, batch)
    try:
        return _decode(data, ext_hook)
    except ValueError:
        pass
    return _decode_elements(data, is_map=False, ext_hook=ext_hook)


def decode_map(packed: Packed) -> dict[str, Any]:
    """A map of the daemon's that could not be decoded whole. Only the values at fault stay `Packed`."""
    elements = _decode_elements(bytearray(packed.data), is_map=True)
    return dict(zip(elements[::2], elements[1::2]))


def _decode_elements(data: bytearray, is_map: bool, ext_hook: ExtHook = _from_ext) -> list[Any]:
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    elements = []
    for _ in range(2 * unpacker.read_map_header() if is_map else unpacker.read_array_header()):
        start = unpacker.tell()
        unpacker.skip()
        elements.append(decode_message(data[start:unpacker.tell()], ext_hook))
    return elements
