"""Turns compare.py's samples into medians, spreads, ratios of medians and Markdown."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Each ratio's numerator and denominator.
RATIOS = (("kafka", "ringroad"), ("ringroad", "floor"), ("baseline", "ringroad"))

COSTS = {
    "first_ack_s": "start to first acknowledgement, s",
    "idle_mib": "idle resident memory, MiB",
    "cpu_us_per_request": "broker CPU, µs a request",
    "cpu_s_per_gb": "broker CPU, s/GB",
    "with_writes_s_per_gb": "broker CPU with the writes, s/GB",
    "idle_cpu_ms_per_s": "idle CPU, ms/s",
    "restart_s": "restart, s",
    "ready_s": "until it says it is ready, s",
    "stop_s": "clean stop, s",
    "messages_per_request": "messages between cores, a request",
    "lookup_us": "lookup, µs",
    "cpu_us_per_commit": "broker CPU, µs a commit",
    "settle_s": "until every member has its share, s",
    "settle_cpu_s": "broker CPU until then, s",
    "pause_s": "longest pause of writes, s",
}
SPEEDS = {
    "requests_per_s": "requests/s",
    "commits_per_s": "commits/s",
    "mb_per_s": "MB/s",
    "p50_ms": "p50 latency, ms",
    "p99_ms": "p99 latency, ms",
    "p99_9_ms": "p99.9 latency, ms",
}
FOOTPRINTS = {"resident_mib": "resident memory, MiB", "open_files": "open files"}
CONDITIONS = {
    "offered_per_s": "records offered each second",
    "broker_busy": "broker's share of its core",
    "load_busy": "load's share of its core",
    "jit_share": "JIT's share of broker CPU",
}


@dataclass(frozen=True)
class Sample:
    workload: str
    system: str
    figures: dict[str, float]


@dataclass(frozen=True)
class Row:
    """One figure of one workload. `samples` and `medians` are by system."""

    workload: str
    figure: str
    samples: dict[str, list[float]]
    medians: dict[str, float]
    ratios: dict[str, float]


def summarise(samples: Sequence[Sample]) -> list[Row]:
    grouped: dict[tuple[str, str], dict[str, list[float]]] = {}
    for sample in samples:
        for figure, value in sample.figures.items():
            by_system = grouped.setdefault((sample.workload, figure), {})
            by_system.setdefault(sample.system, []).append(value)
    rows = []
    for (workload, figure), by_system in grouped.items():
        medians = {system: statistics.median(values) for system, values in by_system.items()}
        ratios = {
            f"{above} / {below}": medians[above] / medians[below]
            for above, below in RATIOS
            if above in medians and medians.get(below) and figure not in CONDITIONS
        }
        rows.append(Row(workload, figure, by_system, medians, ratios))
    return rows


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 5):.3g}"


def markdown(rows: Sequence[Row], systems: Sequence[str]) -> str:
    tables = (_table(rows, systems, labels) for labels in (COSTS, SPEEDS, FOOTPRINTS, CONDITIONS))
    legend = "Medians, with the lowest and highest sample in brackets. Ratios are of medians."
    return "\n\n".join([*filter(None, tables), legend])


def _table(rows: Sequence[Row], systems: Sequence[str], labels: dict[str, str]) -> str:
    rows = [row for row in rows if row.figure in labels]
    if not rows:
        return ""
    ratios = list(dict.fromkeys(ratio for row in rows for ratio in row.ratios))
    lines = [["Workload", "Figure", *systems, *ratios]]
    for row in rows:
        cells = [row.workload, labels[row.figure], *(cell(row, system) for system in systems)]
        lines.append(cells + [number(row.ratios[it]) if it in row.ratios else "" for it in ratios])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def cell(row: Row, system: str) -> str:
    values = row.samples.get(system)
    if not values:
        return ""
    return f"{number(row.medians[system])} ({number(min(values))} to {number(max(values))})"
