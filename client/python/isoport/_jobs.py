"""The sender's side of durable queues, as operations: enqueueing a job, waiting for it and cancelling it."""

from __future__ import annotations

import math
from time import monotonic
from typing import Any, Optional

from ._connection import GRACE, Connection
from ._errors import Closed, Denied, Disconnected, Error, Failed, Full, Invalid, NotFound, Timeout, TooLarge
from ._session import Session
from ._values import Packed, decode_map
from ._waiting import Operation, milliseconds, seconds, until

# After any other error, such as a failed sync or a lost node, the job may be on the disk.
_REFUSALS = (Denied, Full, Invalid, NotFound, TooLarge)
_STOPPING_PAUSE = 0.25  # Seconds between requests to a daemon that is stopping.


def _as_job(value: Any) -> dict[str, Any]:
    return decode_map(value) if isinstance(value, Packed) else dict(value)


def _result_of(job: dict[str, Any]) -> Any:
    if job["state"] == "done":
        return job.get("result")
    if job["state"] == "cancelled":
        raise Failed(f"job {job['id']} was cancelled", job)
    if job["state"] == "failed":
        raise Failed(job["error"], job)
    raise Timeout(f"job {job['id']} is still {job['state']}")


class Jobs:
    def __init__(self, session: Session) -> None:
        self._session = session

    def enqueue(self, name: str, value: Any, key: Optional[str], delay: float,
                timeout: Optional[float]) -> Operation[int]:
        """Only a key makes it safe to repeat the request, since the lost one may have reached the disk."""
        if not 0 <= delay < math.inf:
            raise ValueError(f"a delay is a finite number of seconds, 0 or more, not {delay!r}")
        session, deadline = self._session, monotonic() + seconds(timeout, math.inf)
        params = {"name": name, "key": key, "delay_ms": math.ceil(delay * 1000) or None}
        may_be_stored, latest = False, deadline
        while True:
            try:
                connection = yield from session.require_connection()
                pending = connection.start_request_with_message("enqueue", params, value)
                what = f"the job may still be added to {name!r}"
                return int((yield from connection.wait_for_disk(pending, what, deadline + GRACE)))
            except _REFUSALS as error:
                error.delivered, error.to = may_be_stored, name
                raise
            except (Closed, Disconnected) as error:
                may_be_stored = error.delivered = may_be_stored or error.delivered
                if timeout is None:
                    latest = min(latest, monotonic() + session.connection.info.call_timeout)
                if key is None or not (yield from self._wait_to_repeat(error, latest)):
                    raise

    def _wait_to_repeat(self, error: Error, deadline: float) -> Operation[bool]:
        """Returns False if the client does not reconnect, or time runs out. A daemon that is stopping says
        `closed` for a while before it hangs up."""
        session, connection = self._session, self._session.connection
        if isinstance(error, Closed):
            yield from until(lambda: connection.ended or not session.reconnects, connection.progress,
                             min(deadline, monotonic() + _STOPPING_PAUSE))
        return (yield from session.wait_for_reconnection(deadline)) and monotonic() < deadline

    def describe(self, job: int) -> Operation[dict[str, Any]]:
        return _as_job((yield from self._request("job", job)))

    def cancel(self, job: int) -> Operation[None]:
        yield from self._request("job_cancel", job)

    def _request(self, method: str, job: int) -> Operation[Any]:
        connection = yield from self._session.require_connection()
        pending = connection.start_request(method, {"id": job})
        return (yield from connection.wait_for_disk(pending, f"{method} {job}"))

    def wait(self, job: int, timeout: Optional[float]) -> Operation[Any]:
        session, deadline = self._session, monotonic() + seconds(timeout, math.inf)
        while True:
            try:
                connection = yield from session.require_connection()
                return _result_of((yield from self._wait_on(connection, job, deadline)))
            except (Closed, Disconnected) as error:
                if (yield from self._wait_to_repeat(error, deadline)):
                    continue
                if session.reconnects:
                    raise Timeout(f"no word of job {job} came in time: {error}") from error
                raise

    def _wait_on(self, connection: Connection, job: int, deadline: float) -> Operation[dict[str, Any]]:
        wait_ms = milliseconds(max(deadline - monotonic(), 0))
        pending = connection.start_request("job", {"id": job, "wait_ms": wait_ms})
        return _as_job((yield from pending.wait(deadline + GRACE, f"job {job}")))
