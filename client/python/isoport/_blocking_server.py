"""The loop of a blocking `serve`. One thread takes turns between new messages and the running generators."""

from __future__ import annotations

import math
from functools import partial
from types import GeneratorType
from typing import Any, Callable, Generator, Optional

from ._callee import Callee
from ._connection import Encoded
from ._errors import Timeout
from ._messages import Delivery, Gap, Inbox
from ._operations import Operations
from ._serving import awaits_answer, log, message_in_handler, send_outcome
from ._session import Session
from ._thread_runner import ThreadRunner
from ._waiting import Operation, until
from ._work import Consumer


class _Producer:
    """A generator that gives the parts of one call."""

    def __init__(self, message: Delivery, generator: Generator[Any, None, Any]) -> None:
        self.message = message
        self.generator = generator
        self.has_begun = False
        self.unsent: Optional[Encoded] = None  # A part that waits for the caller to read.


class BlockingServer:
    def __init__(self, session: Session, runner: ThreadRunner, operations: Operations, callee: Callee,
                 handler: Callable[[Any], Any]) -> None:
        self._session, self._operations, self._callee = session, operations, callee
        self._run = runner.run
        self._handler = handler
        self.inbox = Inbox()
        self.consumer = Consumer()  # Not the thread's, so that a handler may call `receive`.
        self._producers: set[_Producer] = set()
        # The producers that are not suspended, as an ordered set. Whichever thread reads may add to it.
        self._ready: dict[_Producer, None] = {}

    def serve(self, on_gap: Callable[[Gap], None]) -> None:
        """Returns once the client is closing. However it ends, it closes the generators."""
        try:
            while self._serve_next(on_gap):
                pass
        finally:
            for producer in list(self._producers):
                assert producer.message._incoming
                producer.message._incoming.is_abandoned = not producer.message.job
                self._close(producer)

    def _serve_next(self, on_gap: Callable[[Gap], None]) -> bool:
        """A function of its own, so that no message, and none of its descriptors, is held while waiting."""
        if self._producers:
            self._produce_until_message()
        try:
            message = self._run(self._session.receive(self.inbox, self.consumer,
                                                      0 if self._producers else None))
        except Timeout:  # The inbox held only cancelled calls.
            return True
        if not message:
            return False
        if message.gap:
            on_gap(message.gap)
        else:
            self._handle(message)
        return True

    def _handle(self, message: Delivery) -> None:
        token = message_in_handler.set(message)
        try:
            result = self._handler(message.value)
        except Exception as error:
            return self._run(send_outcome(self._operations, message, None, error))
        finally:
            message_in_handler.reset(token)
        if type(result) is GeneratorType:
            self._add(_Producer(message, result))
        elif awaits_answer(message):  # Otherwise the next receive finishes the post.
            self._run(send_outcome(self._operations, message, result, None))

    # Generators

    def _add(self, producer: _Producer) -> None:
        self._producers.add(producer)
        self._ready[producer] = None
        self._step(producer)
        # A job never waits for a reader, and the next receive would complete it.
        while producer.message.job and producer in self._producers:
            self._step(producer)

    def _produce_until_message(self) -> None:
        """Gives each ready producer at least one turn, so that a flood of messages starves no stream."""
        while self._producers:
            self._run(self._wait_for_work())
            while True:
                for producer in list(self._ready):
                    self._step(producer)
                if self.inbox or self._session.closing:
                    return
                if not self._ready:
                    break

    def _wait_for_work(self) -> Operation[None]:
        session = self._session
        session.work.move_on(self.consumer)
        session.connection.queue_reports()
        yield from until(lambda: self._ready or self.inbox or session.closing, self.inbox.changed, math.inf)

    def _step(self, producer: _Producer) -> None:
        """Sends one part, or suspends the producer, or ends its call."""
        message = producer.message
        token = message_in_handler.set(message)
        try:
            if not producer.has_begun:
                producer.has_begun = True
                self._run(self._callee.begin(message))
            self._callee.check_can_emit(message)
            value = None if producer.unsent else next(producer.generator)
            self._run(self._send_or_suspend(producer, value))
        except StopIteration as end:
            self._end(producer, end.value, None)
        except Exception as error:
            self._end(producer, None, error)
        finally:
            message_in_handler.reset(token)

    def _send_or_suspend(self, producer: _Producer, value: Any) -> Operation[None]:
        """An operation, so that no other thread reads between the test for room and the suspension."""
        message = producer.message
        call, part = message._incoming, producer.unsent or self._callee.encode_part(message, value)
        assert call
        if self._callee.must_wait(message, part):
            producer.unsent, call.on_change = part, partial(self._ready.setdefault, producer)
            del self._ready[producer]
        else:
            producer.unsent = call.on_change = None
            yield from self._callee.send_part(message, part)

    def _end(self, producer: _Producer, result: Any, raised: Optional[Exception]) -> None:
        self._close(producer)
        if raised is not None or awaits_answer(producer.message):
            self._run(send_outcome(self._operations, producer.message, result, raised))

    def _close(self, producer: _Producer) -> None:
        """Runs the generator's `finally` blocks."""
        message = producer.message
        if message._incoming:
            message._incoming.on_change = None
        self._producers.discard(producer)
        self._ready.pop(producer, None)
        token = message_in_handler.set(message)
        try:
            producer.generator.close()
        except Exception:
            log.exception("the handler for %r failed while it was being closed", message.name)
        finally:
            message_in_handler.reset(token)
