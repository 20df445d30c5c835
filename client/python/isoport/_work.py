"""What the program is working on: the posts that it has not finished, and the loops that receive.

A job of a durable queue is followed like a post, and "post" here includes it.
"""

from __future__ import annotations

import weakref
from typing import Any, Optional

from ._errors import exception_text
from ._messages import FINISHED, KEPT, STARTED, Delivery


class Consumer:
    """A thread, a task or a blocking `serve`. Its post is finished when it asks for the next message."""
    __slots__ = ("post",)

    def __init__(self) -> None:
        self.post: Optional[Delivery] = None

    def interrupt_job(self, cause: str) -> None:
        """Moving on will fail the job in hand. The program can still answer or finish it."""
        if (job := self.post) and job.job:
            job._interruption = cause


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
        if post.job:  # Never batched, since a crash would make a finished job run again.
            self.answer_job(post, None, None)
            connection.write()
            return
        connection.finished.append(post._number)
        post._state = FINISHED
        if state == KEPT:
            self._forget_kept(post)
        if at_once or not connection.reports_are_dense():
            connection.write_reports()

    def answer_job(self, job: Delivery, error: Optional[dict[str, Any]], result: Any) -> None:
        """Only the first answer counts. After a lost connection none does, and the job runs again."""
        if job._state != FINISHED:
            if job._connection.can_send:
                job._connection.answer(job._call, error, result)
            job._state = FINISHED
            self._forget_kept(job)

    def fail(self, post: Delivery, text: str) -> None:
        """Makes the post a dead letter, or fails the job's attempt, unless it is finished."""
        if post._state != FINISHED:
            post._connection.fail_delivery(post._number, text)
            post._state = FINISHED
            self._forget_kept(post)

    def drop_cancelled(self, call: Delivery) -> None:
        """Finishes a cancelled call or job that the program has not seen. The daemon ignores the text."""
        call._connection.fail_delivery(call._number, "the call was cancelled before it started")
        call._state = FINISHED

    def _forget_kept(self, post: Delivery) -> None:
        self.kept.discard(post)
        post._connection.unanswered.pop(post._number, None)

    def _end(self, post: Delivery, raised: Optional[BaseException]) -> None:
        if post._state != STARTED:
            return
        # A generator sees `break` as GeneratorExit, but also its caller's exception, so a job must run again.
        if raised is not None and (post.job or not isinstance(raised, GeneratorExit)):
            self.fail(post, exception_text(raised))
        elif post._interruption:
            self.fail(post, post._interruption)
        else:
            self.finish(post, post.name in self.bounded_pools)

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
