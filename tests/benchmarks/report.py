"""Computes medians and ratios, compares them with the targets, and formats the results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import median

from model import SUBGATE, Metrics, MetricSpec, Row

# By row, then by system: one entry for each repeat.
Samples = dict[str, dict[str, list[Metrics]]]

COLUMNS = {SUBGATE: SUBGATE, "nats": "NATS", "redis": "Redis"}
# The fields whose keys in the output of --json differ from their names.
JSON_KEYS = {"spec": "figure", "baseline": "against", "is_target_met": "met"}
UNITS = {
    "rate": (1000, ["/s", "k/s", "M/s"]),
    "ns": (1000, ["ns", "µs", "ms"]),
    "us": (1000, ["µs", "ms", "s"]),
    "bytes": (1024, ["B", "KiB", "MiB", "GiB"]),
}


@dataclass(frozen=True)
class MetricResult:
    row: str
    spec: MetricSpec
    medians: dict[str, float]
    ratio: float | None  # subgate's median divided by the peer's.
    is_target_met: bool | None  # None without a target, or without the values that it needs.
    server_cpu_ns: dict[str, float]  # Per message, if the metric is the rate.


def compute_medians(runs: Mapping[str, Sequence[Metrics]], metric: str) -> dict[str, float]:
    return {
        system: median(run[metric] for run in repeats)
        for system, repeats in runs.items()
        if repeats and metric in repeats[0]
    }


def evaluate_metric(
    row: Row, spec: MetricSpec, runs: Mapping[str, Sequence[Metrics]]
) -> MetricResult:
    peer_names = [spec.baseline] if spec.baseline else [s for s in row.systems if s != SUBGATE]
    runs = {system: runs[system] for system in (SUBGATE, *peer_names) if system in runs}
    values = compute_medians(runs, spec.metric)
    subgate_value = values.get(SUBGATE)
    peer_values = [values[system] for system in peer_names if system in values]
    ratio = None
    if subgate_value is not None and peer_values:
        best = max(peer_values) if spec.is_higher_better else min(peer_values)
        ratio = subgate_value / best if best > 0 else None

    value, target = (subgate_value, spec.bound) if spec.ratio is None else (ratio, spec.ratio)
    # A peer that was not measured might have been the best one.
    has_all_peers = spec.ratio is None or len(peer_values) == len(peer_names)
    is_target_met = None
    if value is not None and target is not None and has_all_peers:
        is_target_met = value >= target if spec.is_higher_better else value <= target
    cpu = compute_medians(runs, "server_cpu_ns") if spec.metric == "rate" else {}
    return MetricResult(row.name, spec, values, ratio, is_target_met, cpu)


def evaluate_rows(rows: Sequence[Row], samples: Samples) -> list[MetricResult]:
    return [
        evaluate_metric(row, spec, samples[row.name]) for row in rows for spec in row.metric_specs
    ]


def format_quantity(value: float, metric: str) -> str:
    step, units = UNITS[metric.rpartition("_")[2]]
    power = 0
    while abs(value) >= 999.5 and power + 1 < len(units):
        value /= step
        power += 1
    return f"{float(f'{value:.3g}'):g} {units[power]}"


def format_target(result: MetricResult) -> str:
    spec = result.spec
    if spec.ratio is not None:
        target_text = f"{spec.ratio:g}x"
    elif spec.bound is not None:
        target_text = format_quantity(spec.bound, spec.metric)
    else:
        return ""
    outcome = {True: ": met", False: ": MISSED", None: ""}[result.is_target_met]
    return f"{'≥' if spec.is_higher_better else '≤'} {target_text}{outcome}"


def build_table(results: Sequence[MetricResult]) -> list[list[str]]:
    table = [["Row", "Figure", *COLUMNS.values(), "Other", "Ratio", "Target", "Server CPU, ns"]]
    for result in results:
        values = {
            s: format_quantity(value, result.spec.metric) for s, value in result.medians.items()
        }
        main_columns = [values.pop(system, "") for system in COLUMNS]
        other = ", ".join(f"{system}: {value}" for system, value in values.items())
        ratio = "" if result.ratio is None else f"{result.ratio:.2f}x"
        cpu = " / ".join(f"{cost:,.0f}" for cost in result.server_cpu_ns.values())
        table.append(
            [result.row, result.spec.title, *main_columns, other, ratio, format_target(result), cpu]
        )
    return table


def format_text(results: Sequence[MetricResult]) -> str:
    table = build_table(results)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table)


def format_markdown(results: Sequence[MetricResult]) -> str:
    header, *body = build_table(results)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def build_json_object(fields: Sequence[tuple[str, object]]) -> dict[str, object]:
    return {JSON_KEYS.get(name, name): value for name, value in fields}


def format_json(
    environment: Mapping[str, str], results: Sequence[MetricResult], samples: Samples
) -> str:
    objects = [asdict(result, dict_factory=build_json_object) for result in results]
    return json.dumps({"setting": environment, "figures": objects, "samples": samples}, indent=2)
