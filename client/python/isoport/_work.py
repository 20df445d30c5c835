"""What the program is working on: the posts that it has not finished, and the loops that receive."""

from __future__ import annotations

import weakref
from typing import Optional

from ._errors import describe
from ._messages import FINISHED, KEPT, STARTED, Delivery


class Consumer:
    """A thread, a task or a blocking `serve`. Its post is finished when it asks for the next message."""
    __slots__ = ("post",)

    def __init__(self) -> None:
        self.post: Optional[Delivery] = None


class Work:
    """The runner guards this, except that any thread may change `threads`, `loops` and `kept`."""

    def __init__(self) -> None:
        self.threads: set[Consumer] = set()  # Of every living thread that has used a blocking client.
        self.loops: dict[object, Consumer] = {}  # Each running `serve` and iteration, and who runs it.
        self.kept: weakref.WeakSet[Delivery] = weakref.WeakSet()
        self.bounded_pools: set[str] = set()  # These have a concurrency, so they wait for every report.
        # The posts of threads and tasks that have ended. Such a post may be in other hands, as after
        # `asyncio.wait_for(client.receive(), 1)`, so it is finished only when somebody wants another message.
        self.orphans: list[Delivery] = []

    def finish(self, post: Delivery, at_once: bool = False) -> None:
        state, connection = post._state, post._connection
        if state == FINISHED:
            return
        connection.finished.append(post._number)
        post._state = FINISHED
        if state == KEPT:
            self._forget_kept(post)
        if at_once or not connection.reports_are_dense():
            connection.write_reports()

    def fail(self, post: Delivery, text: str) -> None:
        """Makes the post a dead letter, unless it is finished."""
        if post._state != FINISHED:
            post._connection.fail_post(post._number, text)
            post._state = FINISHED
            self._forget_kept(post)

    def _forget_kept(self, post: Delivery) -> None:
        self.kept.discard(post)
        post._connection.unanswered.pop(post._number, None)

    def _end(self, post: Delivery, raised: Optional[BaseException]) -> None:
        if post._state != STARTED:
            return
        if raised is None or isinstance(raised, GeneratorExit):  # A generator sees `break` as GeneratorExit.
            self.finish(post, post.name in self.bounded_pools)
        else:
            self.fail(post, describe(raised))

    def move_on(self, consumer: Consumer, raised: Optional[BaseException] = None) -> None:
        """Finishes the consumer's post, or fails it if `raised` has cut the work short. A kept post stays."""
        if consumer.post:
            self._end(consumer.post, raised)
            consumer.post = None

    def end_consumer(self, consumer: Consumer, failure: Optional[str] = None) -> None:
        if (post := consumer.post) and post._state == STARTED:
            if failure:
                self.fail(post, failure)
            else:
                self.orphans.append(post)
        consumer.post = None

    def end_orphans(self, raised: Optional[BaseException] = None) -> None:
        for post in self.orphans:
            self._end(post, raised)
        self.orphans.clear()

    def end_loops_of(self, consumer: Consumer) -> None:
        for loop, runner in self.loops.copy().items():
            if runner is consumer:
                self.loops.pop(loop, None)
