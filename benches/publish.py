#!/usr/bin/env python3
"""Writes the tables and charts of docs/benchmarks.md from the JSON file of compare.py.

Each goes between the lines `<!-- NAME -->` and `<!-- end -->` of the page.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import charts
from results import Results
from summary import Row, cell, number

ROOT = Path(__file__).resolve().parent.parent
REQUEST, GB = "cpu_us_per_request", "cpu_s_per_gb"
UNITS = {
    REQUEST: "CPU, µs a request",
    GB: "CPU, s/GB",
    "with_writes_s_per_gb": "CPU with the writes, s/GB",
    "requests_per_s": "requests/s",
    "mb_per_s": "MB/s",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "p99_9_ms": "p99.9, ms",
    "resident_mib": "memory, MiB",
    "idle_mib": "idle memory, MiB",
    "open_files": "open files",
    "idle_cpu_ms_per_s": "CPU, ms/s",
    "first_ack_s": "to the first acknowledgement, s",
    "restart_s": "restart, s",
    "stop_s": "stop, s",
    "messages_per_request": "messages a request",
    "lookup_us": "lookup, µs",
}
MORE_IS_BETTER = ("requests_per_s", "mb_per_s")
NAMES = {"ringroad": "ringroad", "floor": "Floor", "kafka": "Kafka"}
# Above this share of its CPU, Kafka's compilers were still at work.
JIT_SHARE_NOTED = 0.1


@dataclass(frozen=True)
class Line:
    case: str
    figure: str
    # The case that this one grows from.
    base: str | None = None


def each(figure: str, *cases: str) -> list[Line]:
    return [Line(case, figure) for case in cases]


def growing(figure: str, base: str, *cases: str) -> list[Line]:
    return [Line(base, figure), *(Line(case, figure, base) for case in cases)]


def tenfold(name: str) -> list[str]:
    return [f"{name}-{count}" for count in (100, 1000, 10000)]


IDLE = ("idle-empty", "idle-partitions", "idle-connections")
SECTIONS = {
    "produce": [
        *each(REQUEST, "small-32", "small-1", "keyed-1000"),
        *each(GB, "batch-16k", "batch-1m", "lz4", "zstd", "replicated-16k"),
    ],
    "fetch": [
        *each(GB, "fetch-1m", "fetch-64k", "fetch-tail"),
        *each("with_writes_s_per_gb", "fetch-tail"),
    ],
    "reno": [
        *each(GB, "fetch-1m-reno", "fetch-64k-reno", "kcat-fetch-1m-reno"),
        *each(REQUEST, "small-32-reno"),
    ],
    "tls": each(GB, "tls-in", "tls-out"),
    "kcat": [
        *each(REQUEST, "kcat-small-32"),
        *each(GB, "kcat-batch-16k", "kcat-batch-1m", "kcat-fetch-1m", "kcat-fetch-tail"),
    ],
    "throughput": [
        *each("requests_per_s", "flush-32", "small-32"),
        *each("mb_per_s", "batch-16k", "batch-1m", "replicated-16k"),
    ],
    "latency": [Line("latency", figure) for figure in ("p50_ms", "p99_ms", "p99_9_ms")],
    "disturbed": growing(
        "p99_ms", "tail-quiet", "tail-cold-reader", "tail-retention", "tail-rolls"
    ),
    "memory": [
        *each("resident_mib", "small-32", "batch-16k", "batch-1m", "keyed-1000"),
        *each("idle_mib", "start"),
    ],
    "restart": [
        *each("first_ack_s", "start"),
        *each("restart_s", "restart-clean", "restart-killed"),
        *each("stop_s", "restart-clean"),
    ],
    "growth": [
        *growing(REQUEST, *tenfold("partitions")),
        *growing(REQUEST, *tenfold("connections")),
        *growing(REQUEST, "cores-1-small-32", "cores-2-small-32", "cores-2-local-small-32"),
        *growing(GB, "cores-1-batch-16k", "cores-2-batch-16k", "cores-2-local-batch-16k"),
    ],
    "shards": each("messages_per_request", "shards-2", "shards-16", "shards-64"),
    "epoll": [
        *growing(REQUEST, "io_uring-small-32", "epoll-small-32"),
        *growing(GB, "io_uring-batch-16k", "epoll-batch-16k"),
    ],
    "idle": [
        *each("idle_cpu_ms_per_s", *IDLE),
        *each("resident_mib", *IDLE),
        *each("open_files", *IDLE[:2]),
    ],
    "log-size": [
        *growing("lookup_us", "log-1gb", "log-10gb"),
        *growing("restart_s", "log-1gb", "log-10gb"),
        *growing("restart_s", "log-1gb-killed", "log-10gb-killed"),
        *growing("resident_mib", "log-1gb", "log-10gb"),
    ],
}


def ratio(above: float | None, below: float | None) -> str:
    return number(above / below) if above and below and min(above, below) > 0 else ""


def lead_over_kafka(row: Row) -> str:
    ours, kafkas = row.medians.get("ringroad"), row.medians.get("kafka")
    above, below = (ours, kafkas) if row.figure in MORE_IS_BETTER else (kafkas, ours)
    lead = ratio(above, below)
    return f"{lead}, **Kafka wins**" if above and below and lead and above < below else lead


def cells(results: Results, line: Line, row: Row) -> dict[str, str]:
    base = results.find(line.base, line.figure) if line.base else None
    medians, bases = row.medians, base.medians if base else {}
    is_cost = line.figure in (REQUEST, GB)
    return {
        "Workload": f"`{line.case}`",
        "Figure": UNITS[line.figure],
        **{name: cell(row, system) for system, name in NAMES.items()},
        "Times better than Kafka": lead_over_kafka(row),
        "ringroad / floor": ratio(medians.get("ringroad"), medians.get("floor")) if is_cost else "",
        "ringroad's growth": ratio(medians.get("ringroad"), bases.get("ringroad")),
        "Kafka's growth": ratio(medians.get("kafka"), bases.get("kafka")),
    }


def table(rows: Sequence[dict[str, str]]) -> str:
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, *([row[name] for name in columns] for row in rows)]
    text = [f"| {' | '.join(line)} |" for line in lines]
    return "\n".join([text[0], "|---" * len(columns) + "|", *text[1:]])


def section(results: Results, name: str, folder: Path) -> str:
    found = [(it, row) for it in SECTIONS[name] if (row := results.find(it.case, it.figure))]
    if not found:
        return "Not measured."
    panels = [(f"{line.case}: {UNITS[line.figure]}", row) for line, row in found]
    title = f"The {name} figures as bars"
    chart = charts.draw(title, panels, one_scale=name in ("latency", "disturbed"))
    (folder / "charts").mkdir(exist_ok=True)
    (folder / "charts" / f"{name}.svg").write_text(chart)
    parts = [table([cells(results, *pair) for pair in found]), f"![{title}](charts/{name}.svg)"]
    if offered := results.find(found[0][0].case, "offered_per_s"):
        parts.insert(0, f"At {number(max(offered.medians.values()))} records a second:")
    return "\n\n".join(parts)


def machine(results: Results) -> str:
    usual = statistics.mode(run["processor"] for run in results.runs.values())
    text = f"Measured on {usual} "
    text += (
        "with Linux {kernel}, the congestion control `{congestion_control}`,\n"
        "{warm_memory_gib} GiB of warm memory and a limit of {open_files_max:,} open files."
    ).format_map(results.method)
    for other in sorted({run["processor"] for run in results.runs.values()} - {usual}):
        names = [f"`{name}`" for name, run in results.runs.items() if run["processor"] == other]
        text += f"\nOn {other}: {', '.join(names)}."
    compiling = [
        f"`{row.workload}` ({row.medians['kafka']:.0%})"
        for row in results.rows
        if row.figure == "jit_share" and row.medians["kafka"] > JIT_SHARE_NOTED
    ]
    if compiling:
        text += f"\nKafka's compilers still took over {JIT_SHARE_NOTED:.0%} of its CPU, "
        text += f"which is not counted, in {', '.join(compiling)}."
    if any(run["shrink"] > 1 for run in results.runs.values()):
        text += "\n**These are from a trial with `--shrink`, and mean nothing.**"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="what compare.py --json wrote")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "benchmarks.md")
    options = parser.parse_args()
    for path in (options.json, options.page):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    results, page = Results(options.json), options.page.read_text()
    blocks = {name: section(results, name, options.page.parent) for name in SECTIONS}
    for name, text in {"machine": machine(results), **blocks}.items():
        place = re.search(f"^<!-- {name} -->\n(.*?)^<!-- end -->$", page, re.DOTALL | re.MULTILINE)
        if not place:
            sys.exit(f"error: {options.page} has no lines <!-- {name} --> and <!-- end -->")
        page = f"{page[: place.start(1)]}{text}\n{page[place.end(1) :]}"
    options.page.write_text(page)


if __name__ == "__main__":
    main()
