"""The history of one round of chaos: what each actor wrote down, put together by message and by port.

A record is a line: microseconds on the monotonic clock, the writer's handler id, a verb and its fields.

    start RUNTIME PREDECESSOR     PREDECESSOR is the isolate that it reloads, or 0
    open PORT NAME CONCURRENCY    before it asks for the name; then `named PORT` if it got it
    closing PORT, closed PORT     before and after
    post SERIAL TO TIMEOUT        before; then `accepted SERIAL` or `refused SERIAL CODE`, if it finds out
    call SERIAL TO TIMEOUT        before; then `ended SERIAL CODE DELIVERED SENDER SERIAL`, with the echo
    publish SERIAL NAME RETAINS   before; then `accepted` or `refused`, as for a post
    subscribe PORT PATTERN        before; then `subscribed PORT PATTERN`. Only a port named `feed` subscribes
    inherit PORT PATTERN          in place of `subscribe`, for a pattern that its predecessor has
    unsubscribe PORT PATTERN      before; then `unsubscribed PORT PATTERN`
    got PORT SENDER SERIAL MISSED PLAN [NAME RETAINED]
                                  PLAN says what it does with a post next: `finish`, `fail` or `keep`
    released PORT SENDER SERIAL   before it finishes a post that it kept
    bounced SERIAL PORT REASON DELIVERED
                                  SERIAL is 0 if the bounce came without the message
    watch PORT                    then `notice PORT HOLDER`, with who has its name just after
    done                          it lived to the end, and has taken all that was sent to it
    left                          this client has disconnected cleanly
    disconnected                  this client has lost the daemon

The conductor adds `kill ID` (it may be cut off in mid-event), `gone ID`, `queue ID BYTES LIMIT`, `silent ID`
(it stopped answering), `daemon_killed ID` (this client was connected) and `daemon_stopped` (by SIGTERM).
`stopping WHO SINCE` follows a request for a stop. WHO is an id, a configured name or `all`.
Through auditor.py it also adds what the daemon says about the round:

    counts ACCEPTED FINISHED DEAD_LETTERS
    logged COUNT                  the sum of the log's dead-letter lines
    unread COUNT                  the retained values that count as finished, though nobody saw them
    dead PORT ADDRESS COUNT REASON SENDER SERIAL
                                  a dead-letter event with its repeats, and the first of those posts
    dead_value PORT ADDRESS COUNT REASON SENDER SERIAL
                                  the same, if the first was a retained value
    unsent_bounces PORT COUNT     refusal events for bounces that did not fit even without their message
    broke ID                      this isolate ended on an error that should not have been fatal
    gap TIME                      events after this time may be missing
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, Optional, Union

Address = Union[int, str]

PROVIDED_SINGLES = ("provided.0", "provided.1")
PROVIDED_POOLS = ("provided.2", "provided.3")
PROVIDED = PROVIDED_SINGLES + PROVIDED_POOLS
WORKER_POOLS = ("workers.bounded", "workers.unbounded")  # of processes, with and without a concurrency
POOLS = (*PROVIDED_POOLS, *WORKER_POOLS, "pool")
SITE_NAMES = tuple(f"site.{site}.{index}" for site in range(4) for index in range(8))  # as in actor.c
SUBSCRIPTION_VERBS = ("subscribe", "inherit", "subscribed", "unsubscribe", "unsubscribed")


class Breach(NamedTuple):
    promise: int
    kind: str
    detail: str

    def __str__(self) -> str:
        return f"promise {self.promise}, {self.kind}: {self.detail}"


class Record(NamedTuple):
    time: int
    actor: int
    verb: str
    fields: tuple[Any, ...]


def parse_record(line: str) -> Record:
    time, actor, verb, *words = line.split()
    fields = tuple(int(word) if word[-1].isdigit() and "." not in word else word for word in words)
    return Record(int(time), int(actor), verb, fields)


def read_records(folder: Path) -> list[Record]:
    """Each actor's are in the order that it wrote them. A line that a SIGKILL cut short does not count."""
    return [parse_record(line) for journal in sorted(folder.iterdir())
            for line in journal.read_text().split("\n")[:-1]]


@dataclass(eq=False)
class Actor:
    id: int
    runtime: str = ""
    predecessor: int = 0
    is_done: bool = False
    has_left: bool = False
    was_disconnected: bool = False
    was_killed: bool = False
    gone_by: float = math.inf
    stopping: float = math.inf  # from then on, the daemon may have ended its subscriptions
    record_count: int = 0
    last_record: Optional[Record] = None
    empty_bounces: int = 0
    watches: Counter[int] = field(default_factory=Counter)
    notices: Counter[int] = field(default_factory=Counter)
    receipts: list["Receipt"] = field(default_factory=list)

    @property
    def is_client(self) -> bool:
        return self.runtime in ("socket", "shm")

    @property
    def has_drained(self) -> bool:
        """Whether it lived to the end of the round, or a stopping daemon waited for it before hanging up."""
        return self.is_done or self.was_disconnected


@dataclass(eq=False)
class Subscription:
    """It began between `asked` and `granted`, and ended between `leaving` and `left`."""

    pattern: str
    is_inherited: bool
    asked: int
    granted: float = math.inf
    leaving: float = math.inf
    left: float = math.inf

    def matches(self, name: str) -> bool:
        return fnmatchcase(name, self.pattern)


@dataclass(eq=False)
class Port:
    id: int
    owner: Actor
    name: str
    concurrency: int
    opened: int
    named: float = math.inf
    closing: float = math.inf
    closed: float = math.inf
    receipts: list["Receipt"] = field(default_factory=list)  # with those of retained values
    subscriptions: list[Subscription] = field(default_factory=list)

    @property
    def survives(self) -> bool:
        return self.owner.is_done and self.closing == math.inf

    @property
    def has_drained(self) -> bool:
        return self.owner.has_drained and self.closing == math.inf

    @property
    def gone_by(self) -> float:
        return min(self.closed, self.owner.gone_by)


class End(NamedTuple):
    time: int
    code: str
    delivered: int
    echo: tuple[int, ...]


class Bounce(NamedTuple):
    port: int
    reason: str
    delivered: int


@dataclass(eq=False)
class Message:
    sender: Actor
    serial: int
    is_call: bool
    to: Address
    timeout_ms: int
    sent: int
    is_publish: bool = False
    retains: bool = False
    is_accepted: bool = False
    settled: float = math.inf  # by then the daemon had accepted it, if it ever did
    refusal: Optional[str] = None
    bounces: list[Bounce] = field(default_factory=list)
    # The reason why it died, by port, if a bounce or an event names it.
    dead_at: dict[int, str] = field(default_factory=dict)
    ends: list[End] = field(default_factory=list)
    receipts: list["Receipt"] = field(default_factory=list)  # without those of it as a retained value

    @property
    def is_copied(self) -> bool:
        """Whether each subscriber gets a copy."""
        return self.is_publish or self.to == "topic"

    def precedes(self, other: "Message") -> bool:
        """Whether the daemon must have taken this one first."""
        return self.serial < other.serial if self.sender is other.sender else self.settled < other.sent

    def __str__(self) -> str:
        kind = "call" if self.is_call else "publish" if self.is_publish else "post"
        return f"{kind} {self.serial} from {self.sender.id} ({self.sender.runtime}) to {self.to}"


@dataclass(eq=False)
class Receipt:
    record: Record
    port: Port
    message: Message
    missed: int
    plan: str
    finishing: Optional[Record]  # what the receiver wrote just before it finished the post
    name: Optional[str] = None
    is_retained: bool = False

    @property
    def time(self) -> int:
        return self.record.time


class History:
    def __init__(self, records: list[Record]) -> None:
        self.actors: dict[int, Actor] = {}
        self.ports: dict[int, Port] = {}
        self.messages: dict[tuple[int, int], Message] = {}
        self.by_verb: dict[str, list[Record]] = defaultdict(list)
        self.strays: list[Record] = []  # about a message that nobody sent, or a port that is not the writer's
        for record in records:
            self.by_verb[record.verb].append(record)
            writer = self.actor(record.actor)
            writer.record_count += 1
            writer.last_record = record
        self._gather_actors()
        self._gather_ports()
        self._gather_subscriptions([record for record in records if record.verb in SUBSCRIPTION_VERBS])
        self._gather_messages()
        self._gather_receipts()

    def actor(self, id: int) -> Actor:
        if id not in self.actors:
            self.actors[id] = Actor(id)
        return self.actors[id]

    def _gather_actors(self) -> None:
        for _, id, _, (runtime, predecessor) in self.by_verb["start"]:
            self.actor(id).runtime, self.actor(id).predecessor = runtime, predecessor
        for record in self.by_verb["done"]:
            self.actor(record.actor).is_done = True
        for record in self.by_verb["left"]:
            self.actor(record.actor).has_left = True
        for record in self.by_verb["disconnected"]:
            self.actor(record.actor).was_disconnected = True
        for record in self.by_verb["kill"]:
            self.actor(record.fields[0]).was_killed = True
        for record in self.by_verb["gone"]:
            self.actor(record.fields[0]).gone_by = record.time
        for record in self.by_verb["watch"]:
            self.actor(record.actor).watches[record.fields[0]] += 1
        for record in self.by_verb["notice"]:
            self.actor(record.actor).notices[record.fields[0]] += 1

    def _gather_ports(self) -> None:
        for time, id, _, (port, name, concurrency) in self.by_verb["open"]:
            if port:  # an isolate that has been killed opens none
                self.ports[port] = Port(port, self.actor(id), name, concurrency, time)
        for verb in "named", "closing", "closed":
            for time, _, _, (id,) in self.by_verb[verb]:
                if port := self.ports.get(id):
                    setattr(port, verb, time)

    def _gather_subscriptions(self, records: list[Record]) -> None:
        steps = {"subscribed": "granted", "unsubscribe": "leaving", "unsubscribed": "left"}
        latest: dict[tuple[int, str], Subscription] = {}
        for time, _, verb, (id, pattern) in records:
            if id not in self.ports:
                continue
            if verb in steps:
                setattr(latest[id, pattern], steps[verb], time)
            else:
                latest[id, pattern] = Subscription(pattern, verb == "inherit", time)
                self.ports[id].subscriptions.append(latest[id, pattern])
        for time, _, _, (who, since) in self.by_verb["stopping"]:
            for port in self.ports.values():
                if who in ("all", port.owner.id) or (who == port.name and port.opened < time):
                    port.owner.stopping = min(port.owner.stopping, since)
        for port in self.ports.values():
            for subscription in port.subscriptions:
                subscription.leaving = min(subscription.leaving, port.closing, port.owner.stopping)
                subscription.left = min(subscription.left, port.closed)

    def _gather_messages(self) -> None:
        for time, id, _, (serial, name, retains) in self.by_verb["publish"]:
            self.messages[id, serial] = Message(self.actor(id), serial, False, name, 0, time, is_publish=True,
                                                retains=bool(retains), settled=self.actor(id).gone_by)
        for time, id, verb, (serial, to, timeout) in self.by_verb["post"] + self.by_verb["call"]:
            self.messages[id, serial] = Message(self.actor(id), serial, verb == "call", to, timeout, time)
        for verb in "accepted", "refused", "bounced", "ended":
            for record in self.by_verb[verb]:
                self._add_outcome(record)
        for record in self.by_verb["dead"]:
            port, _, _, reason, sender, serial = record.fields
            if message := self.messages.get((sender, serial)):
                message.dead_at[port] = reason

    def _gather_receipts(self) -> None:
        releases = {record.fields: record for record in self.by_verb["released"]}
        for record in self.by_verb["got"]:
            id, sender, serial, missed, plan, *info = record.fields
            port, message = self.ports.get(id), self.messages.get((sender, serial))
            if not port or not message or port.owner.id != record.actor:
                self.strays.append(record)
                continue
            finishing = record if plan == "finish" else releases.get((id, sender, serial))
            receipt = Receipt(record, port, message, missed, plan, finishing, *info)
            port.receipts.append(receipt)
            message.settled = min(message.settled, record.time)
            if not receipt.is_retained:
                port.owner.receipts.append(receipt)
                message.receipts.append(receipt)

    def _add_outcome(self, record: Record) -> None:
        serial, *rest = record.fields
        message = self.messages.get((record.actor, serial))
        if record.verb == "bounced" and not serial:
            self.actor(record.actor).empty_bounces += 1
        elif not message:
            self.strays.append(record)
        elif record.verb == "accepted":
            message.is_accepted, message.settled = True, record.time
        elif record.verb == "refused":
            message.refusal = rest[0]
        elif record.verb == "bounced":
            message.bounces.append(Bounce(*rest))
            message.dead_at[rest[0]] = rest[1]
        else:
            message.ends.append(End(record.time, rest[0], rest[1], tuple(rest[2:])))
