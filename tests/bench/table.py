"""What a workload is, and how its samples are summed up and held against its targets."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from rig import Rig


@dataclass(frozen=True)
class Sample:
    value: float
    p99: float | None = None  # where each operation is timed by itself


@dataclass(frozen=True)
class Summary:
    median: float
    lowest: float
    highest: float
    p99: float | None  # the median of the rounds' 99th percentiles
    rounds: list[float]

    @staticmethod
    def of(samples: list[Sample]) -> "Summary":
        values = [sample.value for sample in samples]
        tails = [sample.p99 for sample in samples if sample.p99 is not None]
        return Summary(statistics.median(values), min(values), max(values),
                       statistics.median(tails) if tails else None, values)


@dataclass(frozen=True)
class Unit:
    name: str
    more_is_better: bool = False


@dataclass(frozen=True)
class Verdict:
    subject: str
    measured: float | None  # None if a side was not measured
    target: str
    met: bool | None


@dataclass(frozen=True)
class Ratio:
    """`ours` is to be at least `times` as good as the best of `rivals`."""
    ours: str
    rivals: tuple[str, ...]
    times: float

    def judge(self, summaries: dict[str, Summary], unit: Unit) -> Verdict:
        target = f"at least {self.times:.3g}"
        rivals = [name for name in self.rivals if name in summaries]
        if self.ours not in summaries or not rivals:
            return Verdict(f"{self.ours} against {', '.join(self.rivals)}", None, target, None)
        best = (max if unit.more_is_better else min)(rivals, key=lambda name: summaries[name].median)
        ours, theirs = summaries[self.ours].median, summaries[best].median
        times = ours / theirs if unit.more_is_better else theirs / ours
        among = f" (best of {', '.join(rivals)})" if len(self.rivals) > 1 else ""
        return Verdict(f"{self.ours} against {best}{among}", times, target, times >= self.times)


@dataclass(frozen=True)
class Ceiling:
    """The median of `ours`, or its 99th percentile, is to be at most `limit`."""
    ours: str
    limit: float
    p99: bool = False

    def judge(self, summaries: dict[str, Summary], unit: Unit) -> Verdict:
        summary = summaries.get(self.ours)
        value = None if summary is None else summary.p99 if self.p99 else summary.median
        return Verdict(self.ours + (", 99th percentile" if self.p99 else ""), value,
                       f"at most {self.limit:g} {unit.name}", None if value is None else value <= self.limit)


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    unit: Unit
    contenders: dict[str, Callable[[Rig], Sample]]  # one whose first word is a peer needs that peer
    targets: list[Ratio | Ceiling]


@dataclass(frozen=True)
class Result:
    workload: str
    title: str
    unit: Unit
    summaries: dict[str, Summary]
    failures: dict[str, str]
    verdicts: list[Verdict]
