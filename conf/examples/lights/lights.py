"""The lights of a house, as a service in Python. The other files in this folder are the same service.

    python3 lights.py &
    isoport call lights set '{"room": "hall", "level": 40}'
"""

import asyncio
from typing import Any, Iterator, Optional

import isoport


class Lights:
    """The lights of the house"""

    def __init__(self, client: isoport.AsyncClient) -> None:
        self._client = client
        self._levels = {"hall": 0, "kitchen": 0}
        self._streams = self._parts = 0

    def _check_room(self, room: str) -> None:
        if room not in self._levels:
            raise isoport.Failed(f"there is no room {room}", name="NoSuchRoom")

    @isoport.method(errors=["NoSuchRoom", "BadLevel"])
    def set(self, room: str, level: int = 100) -> int:
        """Dims one room"""
        self._check_room(room)
        if not 0 <= level <= 100:
            raise isoport.Failed("a level is from 0 to 100", name="BadLevel")
        self._levels[room] = level
        return level

    @isoport.method(errors=["NoSuchRoom"])
    def get(self, room: str) -> int:
        """Gives one room's level"""
        self._check_room(room)
        return self._levels[room]

    def preview(self, name: str, on: Optional[bool], warmth: Optional[float], icon: Optional[bytes],
                rooms: Optional[list[str]], levels: Optional[dict[str, int]], owner: Optional[isoport.Port],
                sound: Optional[isoport.Descriptor], note: Any = None) -> dict[str, Any]:
        """Gives a scene back as the service understands it"""
        scene = dict(name=name, on=on, warmth=warmth, icon=icon, rooms=rooms, levels=levels, owner=owner,
                     sound=sound, note=note)
        return {key: value for key, value in scene.items() if value is not None}

    def count(self, to: int) -> Iterator[int]:
        """Counts from 1"""
        self._streams += 1
        try:
            for number in range(1, to + 1):
                yield number
                self._parts += 1
        finally:  # The generator is closed when the call is cancelled.
            self._streams -= 1

    def statistics(self) -> dict[str, int]:
        """Says how many streams are open, and how many parts they have all sent"""
        return {"streams": self._streams, "parts": self._parts}

    @isoport.method(streams=True)  # So that the call has no timeout.
    async def keep_on(self, lamp: isoport.Port) -> None:
        """Posts true to a lamp, and false once the call is cancelled"""
        await self._client.post(lamp, True)
        await current_call().wait_cancelled()
        await self._client.post(lamp, False)

    async def whoami(self) -> dict[str, Any]:
        """Gives the caller's uid, gid and groups"""
        return (await current_call().caller())._asdict()


def current_call() -> isoport.AsyncMessage:
    message = isoport.current_message()
    assert isinstance(message, isoport.AsyncMessage)
    return message


async def main() -> None:
    async with await isoport.connect_async(descriptors=True) as client:
        await client.serve("lights", Lights(client))


if __name__ == "__main__":
    asyncio.run(main())
