"""The workloads, with their contenders, sizes and targets. Each count makes a round of about a second."""

from collections.abc import Callable
from functools import partial

import durable
import hosts
import links
import measure
import overload
import service_speed
import topic_speed
from rig import Rig
from table import Ceiling, Ratio, Sample, Unit, Workload

MICROSECONDS = Unit("µs")
MILLIONS = Unit("million a second", more_is_better=True)
MILLISECONDS = Unit("ms")
SECONDS = Unit("s")
THOUSANDS = Unit("thousand a second", more_is_better=True)
BROKERS = ("nats", "redis", "dbus")

LINKS: dict[str, measure.Connect] = {
    "isoport": links.isoport,
    "isoport socket": links.isoport_socket,
    "isoport crowded": measure.crowded_isoport,
    "isoport pinned": service_speed.isoport_on_own_core,
    "isoport cluster": links.isoport_cluster,
    "nats": links.nats,
    "mosquitto": links.mosquitto,
    "redis": links.redis,
    "dbus": links.dbus,
    "dbus-broker": links.dbus_broker,
    "zeromq": links.zeromq,
    "bare socket": links.bare_socket,
}

# A runtime that is listed here takes part in every actor workload.
HOSTS: dict[str, measure.Host] = {
    "isoport lua": hosts.lua,
    "isoport native": hosts.native,
    "dart": hosts.dart,
    "erlang": hosts.erlang,
}

FAN_OUT = partial(topic_speed.fan_out, subscribers=100)
CALLS, STREAMS = ("plain", "method"), ("posts", "parts")

Contenders = dict[str, Callable[[Rig], Sample]]


def processes(measurement: Callable[..., Sample], count: int, *names: str) -> Contenders:
    return {name: partial(measurement, connect=LINKS[name], count=count) for name in names}


def actors(measurement: Callable[..., Sample], **parameters: object) -> Contenders:
    return {name: partial(measurement, host=host, **parameters) for name, host in HOSTS.items()}


def against(dart: float, erlang: float) -> list[Ratio | Ceiling]:
    return [Ratio("isoport lua", ("dart",), dart), Ratio("isoport native", ("erlang",), erlang)]


def topics(measurement: Callable[..., Sample], posts: int, size: int) -> Contenders:
    return {f"{publisher} to {subscribers}":
            partial(measurement, publisher=publisher, subscribers=subscribers, posts=posts, size=size)
            for subscribers in ("isolates", "processes") for publisher in ("process", "isolate")}


def beside_patterns(count: int, *names: str) -> Contenders:
    return {f"{name} {patterns:,}":
            partial(topic_speed.beside_patterns, connect=LINKS[name], count=count, patterns=patterns)
            for name in names for patterns in (10, 10_000)}


def modes(measurement: Callable[..., Sample], link: str, names: tuple[str, ...],
          **parameters: object) -> Contenders:
    return {f"{link} {mode}": partial(measurement, connect=LINKS[link], mode=mode, **parameters)
            for mode in names}


def frames(count: int, *links_used: str) -> Contenders:
    return {f"{link} {label}": partial(service_speed.frame, connect=LINKS[link], count=count, size=size)
            for link in links_used for label, size in (("64 KiB", 64 << 10), ("64 MiB", 64 << 20))}


def queues(measurement: Callable[..., Sample], **parameters: int) -> Contenders:
    return {name: partial(measurement, connect=connect, **parameters)
            for name, connect in durable.QUEUES.items()}


def beside(name: str, what: str, contenders: Contenders) -> Workload:
    return Workload(name, f"Longest unrelated call beside {what}", MILLISECONDS, contenders,
                    [Ceiling(contender, 100) for contender in contenders])


WORKLOADS = [
    Workload("round_trip", "Process to process, round trip", MICROSECONDS,
             processes(measure.round_trip, 100_000, "isoport")
             | processes(measure.round_trip, 10_000, "isoport socket", *BROKERS, "zeromq"),
             [Ratio("isoport", BROKERS, 10), Ratio("isoport socket", BROKERS, 1)]),
    Workload("stream", "Process to process, stream", MILLIONS,
             processes(measure.stream, 3_000_000, "isoport", "isoport socket", "zeromq")
             | processes(measure.stream, 1_000_000, "nats", "redis")
             | processes(measure.stream, 50_000, "dbus"),
             [Ratio("isoport", ("nats",), 5), Ratio("isoport", ("zeromq",), 2),
              Ratio("isoport socket", ("nats",), 3)]),
    Workload("large", "Process to process, 1 MiB messages", Unit("MiB/s", more_is_better=True),
             processes(measure.large_stream, 1000, "isoport", "nats"),
             [Ratio("isoport", ("nats",), 3)]),
    Workload("remote_round_trip", "Process to process through two daemons and NATS, round trip", MICROSECONDS,
             processes(measure.round_trip, 5_000, "isoport cluster", "nats"),
             [Ratio("isoport cluster", ("nats",), 1 / 2)]),
    Workload("remote_stream", "Process to process through two daemons and NATS, stream", MILLIONS,
             processes(measure.stream, 1_000_000, "isoport cluster", "nats"),
             [Ratio("isoport cluster", ("nats",), 1)]),
    Workload("call_lua", "Process calls a Lua isolate", MICROSECONDS,
             {"isoport": partial(measure.call_isolate, count=200_000),
              **processes(measure.round_trip, 20_000, "bare socket")},
             [Ratio("isoport", ("bare socket",), 10)]),
    # The pause between calls lets the echo isolate go idle, so that it has to win a worker every time.
    Workload("spinners", "Process calls a Lua isolate while 64 others spin", MICROSECONDS,
             {"isoport": partial(measure.call_isolate, count=500, spinners=64, interval_us=3000)},
             [Ceiling("isoport", 10_000, p99=True)]),
    Workload("actor_round_trip", "Actor to actor, round trip", MICROSECONDS,
             actors(measure.actor_time, workload="round_trip", count=300_000), against(dart=2.5, erlang=2)),
    Workload("actor_stream", "Actor to actor, stream", MILLIONS,
             actors(measure.actor_rate, workload="stream", count=1_000_000), against(dart=2.5, erlang=2)),
    Workload("actor_ring", "Hops round a ring of 503 actors", MILLIONS,
             actors(measure.actor_rate, workload="ring", count=1_000_000), against(dart=2.5, erlang=2)),
    Workload("actor_spawn", "Spawning an actor, until it answers", MICROSECONDS,
             actors(measure.actor_time, workload="spawn", count=10_000), against(dart=2, erlang=1)),
    Workload("actor_memory", "Resident memory of an idle actor", Unit("KiB"),
             actors(measure.idle_memory, count=20_000),
             [Ceiling("isoport lua", 12), Ceiling("isoport native", 1)]),
    Workload("connections", "Peak memory with 10,000 TCP connections echoing, an isolate each", Unit("MiB"),
             {"isoport": partial(measure.echo_connections, count=10_000, rounds=20)},
             [Ceiling("isoport", 400)]),
    Workload("hand_over", "iso.bytes from isolate to isolate, round trip", MICROSECONDS,
             {"isoport 64 KiB": partial(measure.hand_over, size=64 << 10),
              "isoport 4 MiB": partial(measure.hand_over, size=4 << 20)},
             [Ratio("isoport 4 MiB", ("isoport 64 KiB",), 1 / 1.2)]),
    Workload("scaling", "Four CPU-bound isolates", SECONDS,
             {"isoport 1 worker": partial(measure.compute, copies=4, steps=10_000_000, workers=1),
              "isoport 2 workers": partial(measure.compute, copies=4, steps=10_000_000, workers=2)},
             [Ratio("isoport 2 workers", ("isoport 1 worker",), 1.9)]),
    Workload("compute", "One CPU-bound script", SECONDS,
             {"isoport": partial(measure.compute, copies=1, steps=30_000_000, workers=2),
              "lua5.4": partial(measure.compute, copies=1, steps=30_000_000, workers=None)},
             [Ratio("isoport", ("lua5.4",), 1 / 1.1)]),
    Workload("busy", "Round trip with every core kept busy", MICROSECONDS,
             {name: partial(measure.round_trip, connect=measure.with_busy_cores(LINKS[name]), count=20_000)
              for name in ("isoport", "isoport socket")},
             [Ratio("isoport", ("isoport socket",), 1 / 1.25)]),
    Workload("crowd_round_trip", "Round trip beside 100,000 idle isolates and 1,000 clients", MICROSECONDS,
             processes(measure.round_trip, 100_000, "isoport", "isoport crowded"),
             [Ratio("isoport crowded", ("isoport",), 1 / 1.2)]),
    Workload("crowd_stream", "Stream beside 100,000 idle isolates and 1,000 clients", MILLIONS,
             processes(measure.stream, 3_000_000, "isoport", "isoport crowded"),
             [Ratio("isoport crowded", ("isoport",), 1 / 1.2)]),
    Workload("method_call", "Process to process, a call with a method and checked params", MICROSECONDS,
             modes(service_speed.call, "isoport pinned", CALLS, count=100_000)
             | modes(service_speed.call, "isoport socket", CALLS, count=10_000)
             | modes(service_speed.call, "dbus-broker", ("method",), count=10_000)
             | modes(service_speed.call, "dbus", ("method",), count=10_000),
             [Ratio(f"{link} method", (f"{link} plain",), 1 / 1.15)
              for link in ("isoport pinned", "isoport socket")]),
    Workload("method_call_lua", "Process to Lua, a call with a method and checked params", MICROSECONDS,
             modes(service_speed.call, "isoport", CALLS, count=200_000, in_lua=True),
             [Ratio("isoport method", ("isoport plain",), 1 / 1.15)]),
    Workload("parts", "Process to process, a stream's parts", MILLIONS,
             modes(service_speed.stream, "isoport", STREAMS, count=3_000_000),
             [Ratio("isoport parts", ("isoport posts",), 1 / 2)]),
    Workload("parts_lua", "Lua to process, a stream's parts", MILLIONS,
             modes(service_speed.stream, "isoport", STREAMS, count=1_000_000, in_lua=True),
             [Ratio("isoport parts", ("isoport posts",), 1 / 2)]),
    Workload("sealed_frame", "Process to process, passing and mapping a sealed memfd", MICROSECONDS,
             frames(10_000, "isoport", "dbus-broker", "dbus"),
             [Ratio("isoport 64 MiB", ("isoport 64 KiB",), 1 / 1.2)]),
    Workload("fan_out", "One publisher to 100 processes, deliveries", MILLIONS,
             processes(FAN_OUT, 50_000, "isoport", "nats") | processes(FAN_OUT, 3000, "mosquitto"),
             [Ratio("isoport", ("nats", "mosquitto"), 3)]),
    Workload("patterns", "A publish beside patterns that do not match", MICROSECONDS,
             beside_patterns(1_000_000, "isoport", "nats") | beside_patterns(100_000, "mosquitto"),
             [Ratio("isoport 10,000", ("isoport 10",), 1 / 2)]),
    Workload("snapshot", "A new subscriber gets 100,000 retained values", MILLISECONDS,
             processes(topic_speed.snapshot_time, 100_000, "isoport", "mosquitto"), []),
    beside("snapshot_calls", "a snapshot of 100,000 retained values",
           {"isoport": partial(topic_speed.call_beside_snapshot, count=100_000)}),
    beside("topic_burst", "15,000 one-byte posts to 1,000 subscribers", topics(overload.topic, 15_000, 0)),
    beside("topic_large", "an 8 MiB post to 1,000 subscribers",
           topics(overload.topic, 1, overload.LARGEST_TEXT)),
    beside("topic_records", "a post of 150,000 records to 200 Lua subscribers",
           {"isoport": overload.topic_of_records}),
    Workload("topic_memory", "Peak memory that an 8 MiB post to 1,000 subscribers adds", Unit("MiB"),
             topics(overload.topic_memory, 1, overload.LARGEST_TEXT), []),
    beside("mass_end", "the end of 150,000 isolates",
           {role: partial(overload.ending, role=role, count=150_000) for role in ("tree", "linked", "exit")}),
    beside("mass_close", "a close with 100,000 bounces or 90,000 watches",
           {"backlog": partial(overload.ending, role="backlog", count=100_000),
            "watches": partial(overload.ending, role="watches", count=90_000)}),
    beside("mass_spawn", "the start of 150,000 isolates",
           {"isoport": partial(overload.growth, count=150_000)}),
    Workload("queue_put", "Confirmed puts to a durable queue, 500 in flight", THOUSANDS,
             queues(durable.puts, count=200_000, in_flight=durable.IN_FLIGHT),
             [Ratio("isoport", ("jetstream",), 3)]),
    Workload("queue_put_one", "Confirmed puts to a durable queue, one at a time", THOUSANDS,
             queues(durable.puts, count=5000, in_flight=1), [Ratio("isoport", ("redis-streams",), 1)]),
    Workload("queue_work", "Jobs completed, 500 in flight", THOUSANDS,
             queues(durable.completions, count=200_000), [Ratio("isoport", ("jetstream",), 2)]),
    Workload("backlog_memory", "Peak resident memory with a backlog of a million jobs", Unit("MiB"),
             {"isoport": partial(durable.backlog_memory, count=1_000_000)}, [Ceiling("isoport", 64)]),
    Workload("backlog_start", "Start on a backlog of a million jobs, until one is completed", SECONDS,
             {"isoport": partial(durable.backlog_start, count=1_000_000)}, [Ceiling("isoport", 1)]),
    Workload("slow_disk", "An unrelated call beside puts to a disk whose syncs take a second", MICROSECONDS,
             {"isoport slow disk": partial(durable.call_beside_syncs, sync_ms=1000, count=3000),
              "isoport idle disk": partial(durable.call_beside_syncs, sync_ms=None, count=3000)},
             [Ratio("isoport slow disk", ("isoport idle disk",), 1 / 1.2)]),
    Workload("broker_cpu", "Broker's CPU time for a message, at 1,000 a second", MICROSECONDS,
             {name: partial(measure.broker_cpu, connect=LINKS[name]) for name in ("isoport", "nats")},
             [Ratio("isoport", ("nats",), 1)]),
    Workload("idle", "Wake-ups of an idle daemon", Unit("a second"),
             {"isoport": partial(measure.idle_wake_ups, connect=links.isoport),
              "isoport with a queue": partial(measure.idle_wake_ups, connect=durable.with_queue_in_use)},
             [Ceiling("isoport", 0), Ceiling("isoport with a queue", 0)]),
]
