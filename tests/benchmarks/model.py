"""The benchmark's types. Each `*_rows.py` file in this directory lists its rows in `ROWS`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SUBGATE = "subgate"

# The suffix of a metric's name gives its unit: `rate`, `_ns`, `_us` or `_bytes`.
Metrics = dict[str, float]


class BenchError(Exception):
    """A measurement failed, or some of its messages were lost."""


@dataclass(frozen=True)
class RunContext:
    """The inputs of one measurement."""

    bin_dir: Path
    directory: Path  # Empty, on a real disk, and deleted afterwards.
    seconds: float


Measurement = Callable[[RunContext], Metrics]


@dataclass(frozen=True)
class MetricSpec:
    """One line of the table: a metric, and the target for it if there is one."""

    title: str
    metric: str = "rate"
    # The target for subgate's value divided by the best peer's: a minimum for a rate, and a maximum
    # for a cost.
    ratio: float | None = None
    # The target for subgate's absolute value, if it depends on no peer.
    bound: float | None = None
    # Compare with this peer instead of the best one.
    baseline: str | None = None

    @property
    def is_higher_better(self) -> bool:
        return self.metric.endswith("rate")


@dataclass(frozen=True)
class Row:
    """One workload, and how each system that supports it is measured."""

    name: str
    systems: Mapping[str, Measurement]
    metric_specs: Sequence[MetricSpec]
