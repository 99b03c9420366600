"""Measures subgate and its peers. docs/benchmarks.md describes the rows and the method."""

import argparse
import importlib
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import chart
import report
from model import BenchError, Row, RunContext

SOURCE_DIR = Path(__file__).resolve().parent


def load_rows() -> list[Row]:
    modules = [importlib.import_module(path.stem) for path in sorted(SOURCE_DIR.glob("*_rows.py"))]
    return [row for module in modules for row in module.ROWS]


def parse_arguments() -> tuple[argparse.Namespace, list[Row]]:
    """Returns the options and the selected rows."""
    rows = load_rows()
    systems = list(dict.fromkeys(system for row in rows for system in row.systems))
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog=f"Rows: {' '.join(row.name for row in rows)}",
        allow_abbrev=False,
    )
    add_argument = parser.add_argument
    add_argument(
        "rows", nargs="*", metavar="ROW", help="a name, or a pattern such as 'store*' (all)"
    )
    add_argument("--skip", action="append", default=[], metavar="ROW", help="skip these rows")
    add_argument(
        "--system", action="append", choices=systems, help="measure only this one; repeatable"
    )
    add_argument("--repeat", type=int, default=3, help="measurements per median (%(default)s)")
    add_argument("--seconds", type=float, default=1, help="duration of a measurement (%(default)s)")
    add_argument("--no-build", action="store_true", help="install and build nothing")
    add_argument(
        "--bin-dir",
        type=Path,
        default=SOURCE_DIR.parents[1] / "build/bin",
        help="the built programs",
    )
    add_argument("--data-dir", type=Path, help="for server data; not a tmpfs (the build directory)")
    add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios there, as SVG")
    add_format_argument = parser.add_mutually_exclusive_group().add_argument
    add_format_argument("--json", action="store_true", help="print JSON, with every measurement")
    add_format_argument(
        "--markdown", action="store_true", help="print the table of docs/benchmarks.md"
    )
    options = parser.parse_intermixed_args()
    if options.repeat < 1 or not options.seconds > 0:
        parser.error("--repeat and --seconds must be positive")

    def match_row_names(patterns: Sequence[str]) -> set[str]:
        names = set()
        for pattern in patterns:
            matches = {row.name for row in rows if fnmatchcase(row.name, pattern)}
            if not matches:
                parser.error(f"no row matches {pattern}. {parser.epilog}")
            names |= matches
        return names

    names = match_row_names(options.rows or ["*"]) - match_row_names(options.skip)
    options.system = options.system or systems
    selected_rows = [
        row for row in rows if row.name in names and row.systems.keys() & options.system
    ]
    if not selected_rows:
        parser.error("no selected row has a selected system")
    return options, selected_rows


def describe_environment(options: argparse.Namespace) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    environment = {
        "machine": f"{len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}",
        "method": f"median of {options.repeat} runs of {options.seconds:g} s",
    }
    for system in ("nats", "redis"):
        if system in options.system and (program := shutil.which(f"{system}-server")):
            banner = subprocess.check_output([program, "--version"], text=True)
            environment[system] = (
                f"{report.COLUMNS[system]} {re.findall(r'[0-9][0-9.]+', banner)[0]}"
            )
    return environment


def measure_rows(rows: Sequence[Row], options: argparse.Namespace) -> tuple[report.Samples, int]:
    """Returns the measurements, and how many failed."""
    samples: report.Samples = {row.name: {} for row in rows}
    failure_count = 0
    bin_dir = options.bin_dir.resolve()
    data_dir = (options.data_dir or bin_dir.parent).resolve()
    for repeat in range(options.repeat):
        for row in rows:
            systems = [system for system in row.systems if system in options.system]
            # Rotating the order spreads temporary slowdowns of the machine over all systems.
            first_index = repeat % len(systems)
            for system in systems[first_index:] + systems[:first_index]:
                try:
                    with tempfile.TemporaryDirectory(prefix="bench-", dir=data_dir) as directory:
                        metrics = row.systems[system](
                            RunContext(bin_dir, Path(directory), options.seconds)
                        )
                    samples[row.name].setdefault(system, []).append(metrics)
                    progress = ", ".join(
                        f"{k} {report.format_quantity(v, k)}" for k, v in metrics.items()
                    )
                except (BenchError, OSError) as error:
                    failure_count += 1
                    progress = f"FAILED: {error}"
                print(
                    f"[{repeat + 1}/{options.repeat}] {row.name} {system}: {progress}",
                    file=sys.stderr,
                )
    return samples, failure_count


def main() -> int:
    options, rows = parse_arguments()
    # SIGTERM raises KeyboardInterrupt, so that the context managers stop the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, max_file_count = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_file_count, max_file_count))

    environment = describe_environment(options)
    samples, failure_count = measure_rows(rows, options)
    results = report.evaluate_rows(rows, samples)
    if options.chart:
        options.chart.write_text(chart.render_svg(results))
    if options.json:
        print(report.format_json(environment, results, samples))
    else:
        table = report.format_markdown(results) if options.markdown else report.format_text(results)
        print(f"{'; '.join(environment.values())}.\n\n{table}")
    if failure_count:
        print(f"{failure_count} of the measurements failed", file=sys.stderr)
    return 1 if failure_count else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
