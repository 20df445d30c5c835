"""Objects whose attributes call a service's methods."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Coroutine, Generator, Optional, Protocol

from ._errors import Invalid
from ._streams import AsyncStream
from ._values import Address


class _Client(Protocol):
    """What a proxy needs of either form of the client."""

    def call_method(self, to: Address, method: str, params: Any, *, timeout: Optional[float]) -> Any:
        """Gives the reply, or a coroutine."""

    def stream(self, to: Address, method: str, params: Any, *, timeout: Optional[float]) -> Any:
        """Gives an iterator."""

    def describe(self, to: Address, *, timeout: Optional[float]) -> Any:
        """Gives the interface, or a coroutine."""


class _Proxy:
    def __init__(self, client: _Client, to: Address, timeout: Optional[float]) -> None:
        self._client, self._to, self._timeout = client, to, timeout

    def _call(self, method: str, /, *positional: Any, **params: Any) -> Any:
        if positional:
            raise TypeError(f"the params of {method}() must be given by name")
        return self._send(method, params)

    def _send(self, method: str, params: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):  # Tools probe objects for such attributes.
            raise AttributeError(method)
        return partial(self._call, method)

    def __repr__(self) -> str:
        return f"<isoport.{type(self).__name__} for {self._to!r}>"


class Proxy(_Proxy):
    """`proxy.set(room="hall")` calls the method `set`. A streaming method gives a `Stream`."""

    # Only these are remembered. If one turns into a streaming method, the daemon refuses the call. The
    # opposite change would go unnoticed, so a streaming method is looked up each time.
    _ordinary_methods: frozenset[str] = frozenset()

    def _is_streaming(self, method: str) -> bool:
        interface = self._client.describe(self._to, timeout=self._timeout)
        methods = (interface or {}).get("methods") or {}
        self._ordinary_methods = frozenset(name for name in methods if "streams" not in (methods[name] or {}))
        return method in methods and method not in self._ordinary_methods

    def _send(self, method: str, params: dict[str, Any]) -> Any:
        is_remembered = method in self._ordinary_methods
        if is_remembered or not self._is_streaming(method):
            try:
                return self._client.call_method(self._to, method, params, timeout=self._timeout)
            except Invalid as error:
                if error.delivered or not is_remembered or not self._is_streaming(method):
                    raise
        return self._client.stream(self._to, method, params, timeout=self._timeout)


class MethodCall(Coroutine[Any, Any, Any]):
    """What a method of an `AsyncProxy` gives. Awaiting it gives the reply. `async for` and `async with` make
    it a streaming call instead."""

    def __init__(self, call: Callable[[], Coroutine[Any, Any, Any]],
                 stream: Callable[[], AsyncStream]) -> None:
        self._coroutine = call()  # Made now, so that Python warns of a call that is never awaited.
        self._make_stream = stream
        self._stream: Optional[AsyncStream] = None

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    def __aiter__(self) -> AsyncStream:
        if not self._stream:
            self._coroutine.close()
            self._stream = self._make_stream()
        return self._stream

    async def __anext__(self) -> Any:
        return await self.__aiter__().__anext__()

    async def __aenter__(self) -> AsyncStream:
        return await self.__aiter__()

    async def __aexit__(self, *exception: object) -> None:
        await self.__aiter__().cancel()


class AsyncProxy(_Proxy):
    """`await proxy.set(room="hall")` calls a method, and `async for` reads a streaming one."""

    def _send(self, method: str, params: dict[str, Any]) -> MethodCall:
        return MethodCall(partial(self._client.call_method, self._to, method, params, timeout=self._timeout),
                          partial(self._client.stream, self._to, method, params, timeout=self._timeout))
