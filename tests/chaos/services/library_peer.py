"""usage: library_peer.py JOURNAL SOCKET NAME SEED
Serves and relays with the Python client, under asyncio. SIGTERM closes it cleanly.
service.lua is its twin."""

import asyncio
import contextlib
import itertools
import random
import signal
import sys
from pathlib import Path
from typing import Any, AsyncIterator, Iterator, Optional

import isoport
from durable.journal import Journal
from services import contract

note = Journal(Path(sys.argv[1])).note
VERSION = random.Random(sys.argv[4]).choice(contract.VERSIONS)
Level = Optional[int] if VERSION == "integer" else Optional[str]
File = Optional[isoport.Descriptor]
Params = dict[str, Any]


def reply_to(params: Params) -> Params:
    return {key: params[key] for key in ("tag", "first", "second")}


class Service:
    def __init__(self, client: Any) -> None:
        self._client = client

    @contextlib.contextmanager
    def _handling(self, method: str, params: Params) -> Iterator[None]:
        del params["self"]
        note("ran", tag=params["tag"], by=self._client.info.id, runtime="python", version=VERSION,
             method=method, kinds=contract.kinds_of(params), files=contract.inodes_in(params))
        try:
            yield
        finally:
            note("done", tag=params["tag"], by=self._client.info.id)
        if params["fails"]:
            raise isoport.Failed("on purpose", name="OnPurpose")

    @contextlib.contextmanager
    def _relaying(self, how: str, method: str, params: Params) -> Iterator[tuple[Params, Params]]:
        """Gives the inner call's params, and a place for its reply."""
        inner, reply = {**params, "tag": params["tag"] + "/inner", "via": None, "fails": False}, {}
        note("send", tag=inner["tag"], by=self._client.info.id, runtime="python", how=how, to=params["via"],
             method=method, kinds=contract.kinds_of(inner), files=contract.inodes_in(inner),
             parts=inner["parts"], fails=False, timed=False)
        end = {"code": "abandoned", "name": None, "delivered": True}
        try:
            yield inner, reply
            end["code"] = "ok"
        except isoport.Error as error:
            end.update(code=error.code, name=getattr(error, "name", None), text=str(error),
                       delivered=error.delivered is not False)
            raise isoport.Failed(str(error), name="Relay") from error
        finally:
            note("end", tag=inner["tag"], echo=reply.get("tag"), files=contract.inodes_in(reply), **end)

    async def echo(self, tag: str, parts: int, padding: int, work_ms: int, fails: bool, via: Optional[str],
                   first: File, second: File, level: Level) -> Params:
        params = dict(locals())
        with self._handling("echo", params):
            await asyncio.sleep(work_ms / 1000)
            if via:
                with self._relaying("call", "echo", params) as (inner, reply):
                    reply.update(await self._client.call_method(via, "echo", inner))
        return reply_to(params)

    @isoport.method(streams=True)
    async def count(self, tag: str, parts: int, padding: int, work_ms: int, fails: bool, via: Optional[str],
                    first: File, second: File, level: Level) -> Params:
        params = dict(locals())
        with self._handling("count", params):
            source = self._relay_parts(params) if via else make_parts(params)
            async with contextlib.aclosing(source):
                async for part in source:
                    await isoport.current_message().emit(part)
        return reply_to(params)

    async def _relay_parts(self, params: Params) -> AsyncIterator[Params]:
        with self._relaying("stream", "count", params) as (inner, reply):
            async with self._client.stream(params["via"], "count", inner) as stream:
                async for part in stream:
                    note("part", tag=inner["tag"], index=part["index"], echo=part["tag"],
                         files=contract.inodes_in(part), unread=0)
                    yield {**part, "tag": params["tag"]}
                reply.update(stream.result)


async def make_parts(params: Params) -> AsyncIterator[Params]:
    for index in itertools.count() if params["parts"] == contract.ENDLESS else range(params["parts"]):
        yield {**(reply_to(params) if contract.part_has_files(index) else {"tag": params["tag"]}),
               "index": index, "padding": " " * params["padding"]}
        await asyncio.sleep(params["work_ms"] / 1000)


async def main() -> None:
    is_stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, is_stopping.set)
    async with isoport.connect_async(sys.argv[2], name=sys.argv[3], descriptors=True) as client:
        service = Service(client)
        tasks = [asyncio.create_task(each) for each in (
            client.serve(sys.argv[3], service), is_stopping.wait(),
            client.serve(contract.SHARED_POOL, service, kind="pool", concurrency=3))]
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()


if __name__ == "__main__":
    # The daemon has stopped, or has yet to notice that this process's forerunner is dead.
    with contextlib.suppress(isoport.Disconnected, isoport.Closed, isoport.Exists):
        asyncio.run(main())
