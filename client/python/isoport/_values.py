"""Messages as Python values, and their msgpack encoding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Union

import msgpack  # type: ignore

from ._errors import Invalid

_PORT_EXT, _CAPABILITY_EXT, _ID_SIZE = 1, 2, 8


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


def _to_msgpack(value: Any) -> Any:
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


class Encoder:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._packer: Any = None

    def encode(self, value: Any) -> bytes:
        if isinstance(value, Packed):
            return value.data
        # A packer that was interrupted may hold half a value, so only one that finished is kept.
        packer, self._packer = self._packer, None
        if packer is None:
            packer = msgpack.Packer(default=_to_msgpack)
        try:
            encoded: bytes = packer.pack(value)
        except (TypeError, ValueError, OverflowError, RecursionError) as cause:
            raise Invalid(f"cannot encode the message: {cause}", delivered=False) from cause
        self._packer = packer
        return encoded


def _decode(data: Union[bytes, bytearray]) -> Any:
    return msgpack.unpackb(data, strict_map_key=False, ext_hook=_from_ext, object_pairs_hook=_from_pairs)


def decode_message(data: Union[bytes, bytearray]) -> Any:
    """The message's value, or `Packed` if it cannot be decoded."""
    try:
        return _decode(data)
    except ValueError:
        return Packed(bytes(data))


def decode_frame(data: bytearray) -> Any:
    """The frame's elements. An element that cannot be decoded becomes `Packed`, and the rest is kept."""
    try:
        return _decode(data)
    except ValueError:
        pass
    return _decode_elements(data, is_map=False)


def decode_map(packed: Packed) -> dict[str, Any]:
    """A map of the daemon's that could not be decoded whole. Only the values at fault stay `Packed`."""
    elements = _decode_elements(bytearray(packed.data), is_map=True)
    return dict(zip(elements[::2], elements[1::2]))


def _decode_elements(data: bytearray, is_map: bool) -> list[Any]:
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    elements = []
    for _ in range(2 * unpacker.read_map_header() if is_map else unpacker.read_array_header()):
        start = unpacker.tell()
        unpacker.skip()
        elements.append(decode_message(data[start:unpacker.tell()]))
    return elements
