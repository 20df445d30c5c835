"""usage: python3 -m services.checker JOURNAL
Holds a round's journal against docs/services.md and docs/descriptors.md."""

import collections
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

from durable.journal import Record, read_records
from services import contract

WINDOW = 1 << 20
NO_FILES = [None, None]


class Breach(NamedTuple):
    kind: str
    text: str


class Exchange:
    """All that was recorded about one post or call."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.sends, self.parts, self.ends, self.runs, self.cancellations, self.dones = (
            [record for record in records if record["verb"] == verb]
            for verb in ("send", "part", "end", "ran", "cancelled", "done"))


def exchanges_in(records: list[Record]) -> dict[str, Exchange]:
    by_tag = collections.defaultdict(list)
    for record in records:
        if "tag" in record:
            by_tag[record["tag"]].append(record)
    return {tag: Exchange(each) for tag, each in by_tag.items()}


def fits(record: Record, version: str) -> bool:
    """Whether the interface takes this method with these params."""
    declared, given = contract.params_of(version), record["kinds"]
    return (record["method"] in ("echo", "count") and
            all(declared.get(key, "").rstrip("?") == kind for key, kind in given.items()) and
            all(key in given or kind.endswith("?") for key, kind in declared.items()))


def is_sent_rightly(send: Record) -> bool:
    return send["method"] != "count" or send["how"] == "stream"


def check_runs(exchange: Exchange) -> Iterator[str]:
    if len(exchange.runs) > 1:
        yield "ran twice"
    if not all(fits(run, run["version"]) for run in exchange.runs):
        yield "bad params"
    for send in exchange.sends if exchange.runs else ():
        if not is_sent_rightly(send) or (exchange.runs[0]["method"], exchange.runs[0]["kinds"]) != (
                send["method"], send["kinds"]):
            yield "bad params"
        for end in exchange.ends:
            is_refused = (end["code"] != "ok" if send["how"] == "post" else
                          end["code"] in ("invalid", "not_found"))
            if is_refused or not end["delivered"]:
                yield "ran undelivered"


def check_parts(tag: str, send: Record, exchange: Exchange) -> Iterator[str]:
    indexes = [part["index"] for part in exchange.parts]
    if indexes != list(range(len(indexes))):
        yield "disorder"
    if any(part["echo"] != tag for part in exchange.parts) or 0 <= send["parts"] < len(indexes):
        yield "foreign part"
    if any((part["unread"] or 0) > WINDOW for part in exchange.parts):
        yield "past the window"
    verbs = [record["verb"] for record in exchange.records]
    if "end" in verbs and "part" in verbs[verbs.index("end"):]:
        yield "late part"
    for end in exchange.ends:
        if (end["code"] == "ok" or end.get("name") == "OnPurpose") and len(indexes) != send["parts"]:
            yield "missing parts"


def is_true_end(tag: str, send: Record, end: Record, exchange: Exchange) -> bool:
    if end["code"] == "ok":
        return send["how"] == "post" or (end["echo"] == tag and not send["fails"] and
                                         not exchange.cancellations)
    if end["code"] == "failed":
        return (end.get("name") == "OnPurpose" and send["fails"]) or (
            end.get("name") == "Relay" and "via" in send["kinds"])
    if end["code"] == "invalid":
        return not is_sent_rightly(send) or not all(fits(send, version) for version in contract.VERSIONS)
    if end["code"] in ("timeout", "full"):
        return send["timed"]
    return end["code"] in ("closed", "not_found", "disconnected", "abandoned")


def check_ends(tag: str, send: Record, exchange: Exchange) -> Iterator[str]:
    if len(exchange.ends) > 1:
        yield "ended twice"
    if not all(is_true_end(tag, send, end, exchange) for end in exchange.ends):
        yield "false end"


def check_files(sent: list[int], exchange: Exchange) -> Iterator[str]:
    """`sent` are the files of the outermost call, which a relay passes on."""
    has_reply = exchange.sends and exchange.sends[0]["how"] != "post"
    sightings = [(record, sent) for record in exchange.sends + exchange.runs]
    sightings += [(end, sent) for end in exchange.ends if has_reply and end["code"] == "ok"]
    sightings += [(part, sent if contract.part_has_files(part["index"]) else NO_FILES)
                  for part in exchange.parts]
    if any(seen != due and not (seen is True and due)
           for record, files in sightings for seen, due in zip(record["files"], files)):
        yield "wrong file"


def unfinished(records: list[Record], alive: list[int]) -> Iterator[Breach]:
    for tag, exchange in exchanges_in(records).items():
        if not exchange.ends and any(send["by"] in alive for send in exchange.sends):
            yield Breach("never ended", f"{tag}: {exchange.sends}")
        if not exchange.dones and any(run["by"] in alive for run in exchange.runs):
            yield Breach("still running", f"{tag}: {exchange.runs} after {exchange.ends}")


def breaches(records: list[Record]) -> Iterator[Breach]:
    exchanges = exchanges_in(records)
    for tag, exchange in exchanges.items():
        outermost = exchanges.get(tag.split("/")[0])
        if not outermost or not outermost.sends:
            yield Breach("invented", tag)
            continue
        kinds = [*check_runs(exchange), *check_files(outermost.sends[0]["files"], exchange)]
        for send in exchange.sends:
            kinds += [*check_parts(tag, send, exchange), *check_ends(tag, send, exchange)]
        for kind in kinds:
            yield Breach(kind, f"{tag}: {exchange.sends + exchange.runs + exchange.ends}")
    for record in records:
        if record["verb"] == "rest":
            yield from unfinished(records[:record["seen"]], record["alive"])
        elif record["verb"] == "held" and record["count"] != record["expected"]:
            yield Breach("leak", str(record))
        elif record["verb"] == "error":
            yield Breach("error", record["text"])


def summary(found: list[Breach]) -> str:
    counts = dict(collections.Counter(breach.kind for breach in found))
    return "\n".join([f"breaches: {counts}", *(f"{kind}: {text}" for kind, text in found[:10])])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    all_found = list(breaches(read_records(Path(sys.argv[1]))))
    sys.exit(summary(all_found) if all_found else 0)
