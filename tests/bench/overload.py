"""Measures the longest call to an echo isolate, while something unrelated to it overloads the daemon."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import hosts
import links
from measure import status_numbers
from rig import PATIENCE_SECONDS, Failure, Rig, Word
from table import Sample

SUBSCRIBERS = 1000
LARGEST_TEXT = (8 << 20) - 5  # with its msgpack header, the default message_size


def start_daemon(rig: Rig) -> links.Link:
    link = links.isoport(rig)
    rig.start_resident(*hosts.run_script(rig, "echo.lua"))
    return link


def script(rig: Rig, role: str, **arguments: int) -> list[Word]:
    return [*hosts.run_script(rig, "overload.lua", dict(arguments, role=role)), "--grant", "inspect"]


def longest_call_during(rig: Rig, overload: Callable[[], object]) -> Sample:
    probe = rig.start_until_ready(rig.program("overload"), "probe")
    overload()
    time.sleep(1.5)  # the daemon returns memory to the system a second after it was freed
    probe.terminate()
    return Sample(float(rig.finish(probe)))


def post_lines(rig: Rig, lines: str) -> None:
    result = subprocess.run([rig.build / "isoport", "post", "bench.topic", "-"], input=lines, text=True,
                            env=rig.environment, stderr=subprocess.PIPE, timeout=PATIENCE_SECONDS)
    if result.returncode:
        raise Failure(f"isoport post ended with status {result.returncode}\n{result.stderr}")


def prepare_topic(rig: Rig, subscribers: str, publisher: str, posts: int, size: int) -> Callable[[], None]:
    """Starts the subscribers. The result publishes, and waits until every subscriber has every post."""
    count, posts = rig.scaled(SUBSCRIBERS), rig.scaled(posts)
    receiver = rig.start_until_ready(*(script(rig, "subscribe", count=count, posts=posts, size=size)
                                       if subscribers == "isolates"
                                       else [rig.program("overload"), "subscribe", count, posts]))
    lines = (json.dumps("x" * size if size else 1) + "\n") * posts

    def publish() -> None:
        if publisher == "isolate":
            rig.run(*script(rig, "publish", posts=posts, size=size))
        else:
            post_lines(rig, lines)
        rig.finish(receiver)
    return publish


def topic(rig: Rig, subscribers: str, publisher: str, posts: int, size: int) -> Sample:
    start_daemon(rig)
    return longest_call_during(rig, prepare_topic(rig, subscribers, publisher, posts, size))


def topic_of_records(rig: Rig) -> Sample:
    """Each subscriber decodes 150,000 tables. That takes tens of milliseconds, and cannot be preempted."""
    start_daemon(rig)
    records = [{"id": number, "text": "x" * 40} for number in range(rig.scaled(150_000))]
    receiver = rig.start_until_ready(*script(rig, "subscribe", count=rig.scaled(200), posts=1,
                                             size=len(records)))

    def publish() -> None:
        post_lines(rig, json.dumps(records) + "\n")
        rig.finish(receiver)
    return longest_call_during(rig, publish)


def topic_memory(rig: Rig, subscribers: str, publisher: str, posts: int, size: int) -> Sample:
    """The MiB that the post adds to the daemon's peak resident memory."""
    rig.environment["ISOPORT_TRANSPORT"] = "socket"  # the pages of a ring count once they are written
    daemon = Path(f"/proc/{start_daemon(rig).broker_pid}")
    publish = prepare_topic(rig, subscribers, publisher, posts, size)
    before = status_numbers(daemon, "VmRSS")
    publish()
    return Sample((status_numbers(daemon, "VmHWM") - before) / 1024)


def wait_until_only_echo_is_left(rig: Rig) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (status := json.loads(rig.run(rig.build / "isoport", "status", "--json")))["isolates"] > 1:
        if time.monotonic() > deadline:
            raise Failure(f"{status['isolates']} isolates are left")
        time.sleep(0.1)


def ending(rig: Rig, role: str, count: int) -> Sample:
    start_daemon(rig)
    process = rig.start_until_ready(*script(rig, role, count=rig.scaled(count)))

    def end() -> None:
        rig.run(rig.build / "isoport", "post", "bench.signal", 1)
        rig.finish(process)
        wait_until_only_echo_is_left(rig)
    return longest_call_during(rig, end)


def growth(rig: Rig, count: int) -> Sample:
    """The tables of isolates, ports and members each double many times."""
    start_daemon(rig)
    command = script(rig, "exit", count=rig.scaled(count))
    return longest_call_during(rig, lambda: rig.start_resident(*command))
