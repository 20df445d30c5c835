"""Classes as services in the Python client, and calling their methods."""

import dataclasses
import functools
import os
import queue
import typing
from typing import Any, Generator, Iterable, Iterator, Literal, Optional, Sequence, Union

import isoport
from harness import DEADLINE
from python_case import AsyncioTest, PythonTest


class Lights:
    """The lights of the house"""

    def __init__(self):
        self.levels = {"hall": 0}
        self.on_change = print

    @isoport.method(errors=["NoSuchRoom"])
    def set(self, room: str, level: int = 100) -> int:
        """Dims one room"""
        if room not in self.levels:
            raise isoport.Failed(f"there is no room {room}", list(self.levels), name="NoSuchRoom")
        self.levels[room] = level
        return level

    def get(self, room: Optional[str]) -> Any:
        return self.levels[room] if room else self.levels

    def count(self, to: int) -> Iterator[int]:
        yield from range(1, to + 1)

    def kinds(self, array: list[int], map: dict[str, int], pair: tuple = ()) -> list:
        return [type(one).__name__ for one in (array, map, pair)]

    def _private(self):
        raise AssertionError("it is not public")

    @property
    def total(self):
        raise AssertionError("it is no method")


class Point(typing.TypedDict):
    x: int


Id = typing.NewType("Id", int)


class Rules:
    def lights(self, **options):
        self.serving(self.client(**options), "lights", Lights())
        return self.client()

    def test_hints_and_docstrings_become_the_interface(self):
        class Base:
            def inherited(self) -> None:
                """First line.

                More."""

        @dataclasses.dataclass
        class Types(Base):
            secret: str = "hidden"

            def required(self, a: bool, b: int, c: float, d: str, e: bytes, f: Sequence[int], g: Point,
                         h: isoport.Port, i: Any, j, *, k: Union[int, float], m: Id):
                pass

            @staticmethod
            def optional(a: Optional[int], b: str = "", c=None, d: "Optional[dict]" = None) -> Optional[str]:
                pass

            @classmethod
            def generator(cls) -> Generator[str, None, int]:
                yield ""

            @isoport.method(streams=True)
            def emitter(self) -> bool:
                pass

            @functools.cache
            def cached(self, a: int):
                pass

        client = self.client()
        self.serving(self.client(), "types", Types())
        self.assertEqual(client.describe("types"), {"methods": {
            "inherited": {"description": "First line.\n\nMore."},
            "required": {"params": dict(a="boolean", b="integer", c="number", d="string", e="bytes",
                                        f="array", g="map", h="port", i="any", j="any", k="number",
                                        m="integer")},
            "optional": {"params": dict(a="integer?", b="string?", c="any?", d="map?"), "returns": "string?"},
            "generator": {"returns": "integer", "streams": True},
            "emitter": {"returns": "boolean", "streams": True},
            "cached": {"params": {"a": "integer"}}}})
        self.assertIsNone(client.describe(client.open_port()))

    def test_what_cannot_be_an_interface_is_refused_before_the_name_is_taken(self):
        def service(function):
            return type("Bad", (), {"run": function})()

        def a_set(self, rooms: set[str]): ...
        def a_union(self, room: Union[int, str]): ...
        def a_literal(self, mode: Literal["on"]): ...
        def unknown(self, room: "Missing"): ...  # noqa: F821
        def starred(self, *rooms: str): ...
        def a_descriptor(self, file: isoport.Descriptor): ...

        client = self.client()
        for handler, *words in (
                (service(a_set), "'rooms' of Bad.run", "set[str]"), (service(a_union), "'room'", "Any"),
                (service(a_literal), "'mode'"),
                (service(unknown), "Bad.run", "Missing"), (service(starred), "'rooms'"),
                (service(a_descriptor), "descriptors=True"), (service(None), "no public method"),
                (Lights, "Lights()"), ({"set": print}, "not dict")):
            with self.subTest(words), self.raises(TypeError, *words):
                client.serve("bad", handler)
        with self.raises(TypeError, "list of names"):
            isoport.method(errors="NoSuchRoom")
        self.assertEqual(self.rows("ports"), [])

    def test_a_decorated_generator_streams_and_any_return_hint_is_taken(self):
        def logged(function):
            return functools.wraps(function)(lambda *arguments, **named: function(*arguments, **named))

        class Numbers:
            @logged
            def count(self, to: int):
                yield from range(to)

            def all(self) -> Iterable[int]:
                return [0, 1]

        client = self.client()
        self.serving(self.client(), "numbers", Numbers())
        self.assertEqual(client.describe("numbers")["methods"],
                         {"count": {"params": {"to": "integer"}, "streams": True}, "all": {"returns": "any"}})
        self.assertEqual(list(client.stream("numbers", "count", {"to": 2})), [0, 1])
        self.assertEqual(client.call_method("numbers", "all"), [0, 1])

    def test_methods_get_defaults_and_the_declared_containers(self):
        client = self.lights()
        interface = client.describe(client.lookup("lights"))
        self.assertEqual((interface["description"], list(interface["methods"])),
                         ("The lights of the house", ["count", "get", "kinds", "set"]))
        self.assertEqual(interface["methods"]["set"], {
            "description": "Dims one room", "params": {"room": "string", "level": "integer?"},
            "returns": "integer", "errors": ["NoSuchRoom"]})
        for params, level in (({}, 100), ({"level": 0}, 0), ({"level": None}, 100)):
            self.assertEqual(client.call_method("lights", "set", {"room": "hall", **params}), level)
        client.post_method("lights", "set", {"room": "hall", "level": 7})
        for nothing in (None, [], {}):
            self.assertEqual(client.call_method("lights", "get", nothing), {"hall": 7})
        self.assertEqual(client.call_method("lights", "kinds", {"array": {}, "map": [], "pair": [1, 2]}),
                         ["list", "dict", "tuple"])
        with self.raises(isoport.Invalid, '"room"', delivered=False):
            client.post_method("lights", "set", {"rom": "hall"})

    def test_a_failure_has_its_name_and_an_accident_has_none(self):
        client = self.lights()
        with self.raises(isoport.Failed, "no room attic", name="NoSuchRoom", data=["hall"], code="failed"):
            client.call_method("lights", "set", {"room": "attic"})
        with self.assertLogs("isoport") as logs, self.raises(isoport.Failed, "KeyError", name=None):
            client.call_method("lights", "get", {"room": "attic"})
        self.assertIn("'lights' failed in get", logs.output[0])

    def test_a_receiving_loop_can_be_a_service(self):
        server, client = self.client(), self.client()
        server.register("desk", interface={"methods": {"ask": {"params": {"what": "string"}}}})
        answer = self.in_thread(client.call_method, "desk", "ask", {"what": "time"})
        message = server.receive(DEADLINE)
        self.assertEqual((message.method, message.value, message.is_cancelled),
                         ("ask", {"what": "time"}, False))
        uid, gid, groups = message.caller()
        self.assertEqual((uid, gid, sorted(groups)), (os.getuid(), os.getgid(), sorted(os.getgroups())))
        message.fail("not now", name="Busy")
        with self.raises(isoport.Failed, name="Busy", message="not now"):
            answer.result(DEADLINE)
        client.post_method("desk", "ask", {"what": "nothing"})
        with self.raises(isoport.Invalid, "post"):
            server.receive(DEADLINE).caller()

    def test_interfaces_are_back_after_a_reconnection(self):
        server, gaps = self.client(reconnect=True), queue.Queue()
        self.serving(server, "lights", Lights(), on_gap=gaps.put)
        server.register("first", interface={"methods": {"ask": {}}})
        server.register("second")
        server.unregister("first")
        before = self.client().describe("lights")
        self.daemon.kill()
        self.start_daemon()
        gaps.get(timeout=DEADLINE)
        client = self.client()
        self.assertEqual((client.describe("lights"), list(client.describe("second")["methods"])),
                         (before, ["ask"]))
        self.assertEqual(client.call_method("lights", "set", {"room": "hall"}), 100)


class Blocking(Rules, PythonTest):
    def test_a_proxy_calls_and_streams(self):
        lights = self.lights().proxy("lights")
        self.assertEqual((lights.set(room="hall", level=3), list(lights.count(to=2))), (3, [1, 2]))
        with self.raises(isoport.Invalid, '"set"'):
            lights.sett(room="hall")
        with self.raises(isoport.Invalid, "level"):
            lights.set(room="hall", level="high")
        with self.raises(TypeError, "by name"):
            lights.set("hall")

    def test_a_proxy_follows_a_service_that_is_replaced(self):
        class Ordinary:
            def read(self, method: str, timeout: int):
                return [method, timeout]

        class Streaming:
            def read(self, method: str, timeout: int) -> Iterator[Any]:
                return iter([timeout, method])

        proxy = self.client().proxy("meter")
        for service, kind, expected in ((Ordinary(), list, ["m", 1]), (Streaming(), isoport.Stream, [1, "m"]),
                                        (Ordinary(), list, ["m", 1])):
            server = self.client()
            self.serving(server, "meter", service)
            result = proxy.read(method="m", timeout=1)
            self.assertEqual((type(result), list(result)), (kind, expected))
            server.close()

    def test_asynchronous_methods_need_the_asyncio_client(self):
        class Slow:
            async def watch(self):
                yield 1

        with self.raises(TypeError, "Slow.watch", "connect_async"):
            self.client().serve("slow", Slow())


class Asyncio(Rules, AsyncioTest):
    def test_a_proxy_is_awaited_or_iterated(self):
        self.lights()
        self.assertEqual(self.python_lines("""
            import asyncio, isoport
            async def main():
                async with isoport.connect_async() as client:
                    lights = client.proxy("lights")
                    print(await lights.set(room="hall"), await asyncio.create_task(lights.get(room="hall")))
                    print([part async for part in lights.count(to=2)])
                    async with lights.count(to=1_000_000) as parts:
                        print(await parts.__anext__())
                    try:
                        await lights.count(to=2)
                    except isoport.Invalid as error:
                        print("stream" in error.message)
            asyncio.run(main())
        """), ["100 100", "[1, 2]", "1", "True"])
