"""Turns an object with type hints and docstrings into an interface, and messages into calls of its methods.

Nothing here checks a message. The daemon has done that against the interface.
"""

from __future__ import annotations

import dataclasses
import inspect
import types
import typing
from collections import abc
from typing import Any, Callable, Iterable, NamedTuple, Optional, TypeVar

from ._descriptors import Descriptor
from ._serving import current_message
from ._values import Map, Packed, Port, decode_map

F = TypeVar("F")

_TYPES: dict[Any, str] = {
    bool: "boolean", int: "integer", float: "number", str: "string", bytes: "bytes",
    list: "array", tuple: "array", abc.Sequence: "array", abc.MutableSequence: "array",
    dict: "map", abc.Mapping: "map", abc.MutableMapping: "map",
    Port: "port", Descriptor: "descriptor", Any: "any", object: "any",
}
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_ITERATORS = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)
_NONE = type(None)


class _Declaration(NamedTuple):
    errors: tuple[str, ...] = ()
    streams: bool = False
    interrupt_on_cancel: bool = False


def method(*, errors: Iterable[str] = (), streams: bool = False,
           interrupt_on_cancel: bool = False) -> Callable[[F], F]:
    """Declares what a method's signature cannot: the names of its failures, that it calls `emit`, and that
    the cancellation of a call is to cancel its asyncio task. The last also suits a plain handler."""
    names = tuple(errors)
    if isinstance(errors, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"errors is a list of names, not {errors!r}")

    def declare(function: F) -> F:
        setattr(getattr(function, "__func__", function), "_isoport_method",
                _Declaration(names, streams, interrupt_on_cancel))
        return function

    return declare


def _declaration_of(function: object) -> _Declaration:
    declared = getattr(function, "_isoport_method", None)
    return declared if isinstance(declared, _Declaration) else _Declaration()


def _is_generator(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _allow_interruption() -> None:
    if call := current_message()._incoming:
        call.is_interruptible = True


def _split_optional(hint: Any) -> tuple[Any, bool]:
    """The hint without None, and whether it allowed None."""
    if typing.get_origin(hint) not in _UNIONS:
        return hint, False
    members = set(typing.get_args(hint))
    rest = members - {_NONE}
    return float if rest == {int, float} else rest.pop() if len(rest) == 1 else hint, _NONE in members


def _class_of(hint: Any) -> Any:
    while hasattr(hint, "__supertype__"):  # A NewType.
        hint = hint.__supertype__
    if isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__total__"):  # A TypedDict.
        return dict
    return typing.get_origin(hint) or hint


def _type_name(hint: Any) -> Optional[str]:
    return next((name for kind, name in _TYPES.items() if _class_of(hint) is kind), None)


class _Param(NamedTuple):
    name: str
    has_default: bool
    container: Optional[type]  # What an array or a map must be converted to.


class _Method:
    def __init__(self, title: str, function: Callable[..., Any]) -> None:
        self.title = title
        self._function = function
        self._params: list[_Param] = []
        try:
            hints = typing.get_type_hints(function)
        except Exception as error:
            raise TypeError(f"cannot evaluate the type hints of {title}: {error}") from error
        declared = _declaration_of(function)
        returned = hints.get("return", _NONE)
        inner = inspect.unwrap(function, stop=_is_generator)  # A decorator hides that it is a generator.
        self._is_interruptible = declared.interrupt_on_cancel
        self.is_async = (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(inner)
                         or self._is_interruptible)
        self.gives_iterator = _is_generator(inner) or _class_of(returned) in _ITERATORS
        self._streams = declared.streams or self.gives_iterator
        if self.gives_iterator:  # Only a generator's own return value is the call's result.
            arguments = typing.get_args(returned)
            returned = arguments[2] if len(arguments) == 3 else _NONE
        self.param_types = {param.name: self._add_param(param, hints.get(param.name, Any))
                            for param in inspect.signature(function).parameters.values()}
        entry = {"description": inspect.getdoc(function), "params": self.param_types,
                 "returns": self._result_type(returned), "errors": declared.errors, "streams": self._streams}
        self.entry = {key: value for key, value in entry.items() if value}

    def _add_param(self, param: inspect.Parameter, hint: Any) -> str:
        """Returns the param's type in the interface."""
        what = f"the param {param.name!r} of {self.title}"
        if param.kind not in (param.POSITIONAL_OR_KEYWORD, param.KEYWORD_ONLY):
            raise TypeError(f"{what} cannot be in an interface, where every param is one named value")
        hint, allows_none = _split_optional(hint)
        name, has_default = _type_name(hint), param.default is not param.empty
        if not name:
            raise TypeError(f"{what} has the hint {inspect.formatannotation(hint)}, which is no type of an "
                            "interface: use bool, int, float, str, bytes, list, dict, Port, Descriptor "
                            "or Any")
        container = tuple if _class_of(hint) is tuple else {"array": list, "map": dict}.get(name)
        self._params.append(_Param(param.name, has_default, container))
        return f"{name}?" if allows_none or has_default else name

    def _result_type(self, hint: Any) -> Optional[str]:
        if hint in (None, _NONE, typing.NoReturn):
            return None
        hint, allows_none = _split_optional(hint)
        name = _type_name(hint) or "any"  # Nothing checks a result, so no hint is refused.
        return f"{name}?" if allows_none else name

    def call(self, given: dict[str, Any]) -> Any:
        arguments = {}
        for name, has_default, container in self._params:
            value = given.get(name)
            if value is not None:
                is_other_kind = container and not isinstance(value, (container, Map, Packed))
                arguments[name] = container(value) if container and is_other_kind else value
            elif not has_default:
                arguments[name] = None
        if self._streams and (call := current_message()._incoming):
            call.is_stream = True
        if self._is_interruptible:
            _allow_interruption()
        result = self._function(**arguments)
        return _as_generator(result) if self.gives_iterator else result


def _as_generator(result: Any) -> Any:
    """`serve` streams only from generators, but a method may give any iterator."""
    if isinstance(result, (types.GeneratorType, types.AsyncGeneratorType)):
        return result
    if inspect.isawaitable(result):
        return _await_generator(result)
    if isinstance(result, abc.AsyncIterable):
        return _generate_async(result)
    return _generate(result)


async def _await_generator(awaitable: abc.Awaitable[Any]) -> Any:
    return _as_generator(await awaitable)


def _generate(parts: Iterable[Any]) -> abc.Iterator[Any]:
    yield from parts


async def _generate_async(parts: abc.AsyncIterable[Any]) -> abc.AsyncIterator[Any]:
    async for part in parts:
        yield part


def _public_methods(target: object) -> Iterable[str]:
    """Looks only at the class, so that no property runs and no stored callback is exposed."""
    for name in dir(type(target)):
        member = inspect.getattr_static(type(target), name)
        is_method = isinstance(member, (staticmethod, classmethod)) or (callable(member) and
                                                                        inspect.isroutine(member))
        if is_method and not name.startswith("_"):
            yield name


def _class_description(kind: type) -> Optional[str]:
    """Leaves out the docstring that `dataclass` makes up, which shows the defaults of private fields."""
    text = inspect.cleandoc(kind.__doc__ or "")
    return None if dataclasses.is_dataclass(kind) and text.startswith(f"{kind.__name__}(") else text


class Service:
    """A handler for `serve` that runs the methods of `target`."""

    def __init__(self, target: object) -> None:
        kind = type(target)
        if kind.__module__ == "builtins":
            raise TypeError(f"serve() takes a function or an object with methods, not {kind.__name__}")
        self.methods = {name: _Method(f"{kind.__name__}.{name}", getattr(target, name))
                        for name in _public_methods(target)}
        if not self.methods:
            raise TypeError(f"{kind.__name__} has no public method to serve")
        self.interface: dict[str, Any] = {"methods": {name: one.entry for name, one in self.methods.items()}}
        if description := _class_description(kind):
            self.interface["description"] = description

    def __call__(self, params: Any) -> Any:
        name = current_message().method
        if name is None:  # A notification from the daemon.
            return None
        if isinstance(params, Packed):
            params = decode_map(params)
        return self.methods[name].call(params or {})


def _takes_one_argument(kind: type) -> bool:
    try:
        inspect.signature(kind).bind(None)
    except TypeError:
        return False
    except ValueError:  # A built-in class has no signature.
        pass
    return True


def _interruptible(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def handle(value: Any) -> Any:
        _allow_interruption()
        return handler(value)

    return handle


def prepare_handler(handler: object, is_async: bool,
                    accepts_descriptors: bool) -> tuple[Callable[[Any], Any], Optional[dict[str, Any]]]:
    """The function that `serve` gives each message's value, and the interface to register, if any."""
    needs_asyncio = "needs the client of isoport.connect_async()"
    if isinstance(handler, type) and not _takes_one_argument(handler):
        raise TypeError(f"serve() takes an instance, such as {handler.__name__}(), and not its class")
    if callable(handler):
        if not is_async and (inspect.iscoroutinefunction(handler) or inspect.isasyncgenfunction(handler)):
            raise TypeError(f"a coroutine handler {needs_asyncio}")
        if not _declaration_of(handler).interrupt_on_cancel:
            return handler, None
        if not is_async:
            raise TypeError(f"interrupt_on_cancel {needs_asyncio}")
        return _interruptible(handler), None
    service = Service(handler)
    for one in service.methods.values():
        if one.is_async and not is_async:
            raise TypeError(f"{one.title} is asynchronous, so it {needs_asyncio}")
        if not accepts_descriptors and {"descriptor", "descriptor?"} & set(one.param_types.values()):
            raise TypeError(f"{one.title} takes a descriptor, so connect with descriptors=True")
    return service, service.interface


def has_generators(handler: Callable[[Any], Any]) -> bool:
    """Whether a handler from `prepare_handler` is known to stream by yielding."""
    if isinstance(handler, Service):
        return any(one.gives_iterator for one in handler.methods.values())
    return _is_generator(inspect.unwrap(handler, stop=_is_generator)) or _is_generator(type(handler).__call__)
