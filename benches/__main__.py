"""Measures Sandur on loopback, and prints each figure beside its baseline and target."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benches import (
    append_rows,
    busy,
    commits,
    console,
    delta_commits,
    footprint,
    gateway,
    import_memory,
    loads,
    memory_budget,
    optimize_memory,
    repair_memory,
    replicas,
    soak,
    steady,
    translation,
    wide,
)
from benches.figures import Figure, Report
from benches.lab import Lab, open_lab
from benches.plot import plot
from benches.sizes import SIZES, Size
from harness.process import isolate_environment

Benchmark = Callable[[Lab], Iterator[Figure]]

BENCHMARKS: dict[str, Benchmark] = {
    "load": loads.load,
    "load-large": loads.load_large,
    "many-tables": loads.many_tables,
    "console": console.pages,
    "commit-distinct": commits.to_distinct_tables,
    "commit-one": commits.to_one_table,
    "commit-large": commits.to_large_table,
    "commit-to-delta": delta_commits.appends,
    "replicas": replicas.costs,
    "overload": commits.beyond_capacity,
    "delta-first": translation.first_load,
    "delta-first-30ms": translation.slow_first_load,
    "delta-next": partial(translation.next_load, slow=False),
    "delta-next-30ms": partial(translation.next_load, slow=True),
    "delta-unchanged": partial(translation.unchanged_load, slow=False),
    "delta-unchanged-30ms": partial(translation.unchanged_load, slow=True),
    "delta-huge": translation.huge_load,
    "iceberg-first": translation.first_delta_view,
    "delta-steady": steady.loads,
    "wide": wide.conversions,
    "gateway": gateway.scan,
    "gateway-repaired": gateway.scan_repaired,
    "footprint": footprint.idle_and_start,
    "busy-translation": busy.during_translation,
    "busy-import": busy.during_import,
    "busy-optimize": busy.during_optimize,
    "append-rows": append_rows.appends,
    "import-memory": import_memory.peaks,
    "optimize-memory": optimize_memory.peaks,
    "repair-memory": repair_memory.peaks,
    "memory-budget": memory_budget.peaks,
    "soak": soak.mixed_work,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/run", description=__doc__, epilog=f"Names: {', '.join(BENCHMARKS)}")
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    parser.add_argument("--size", choices=SIZES, default="full", help="the targets are for full, the default")
    parser.add_argument("--seconds", type=float, help="the length of each measurement of a rate")
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the results")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the results as a table")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write an SVG of the figures against their targets")
    parser.add_argument("--resume", type=Path, metavar="FILE", help="start from kept results, and run only the NAMEs")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is called {unknown[0]}. Choose from: {', '.join(BENCHMARKS)}")
    if arguments.seconds is not None and not 0.1 <= arguments.seconds <= 600:
        parser.error("--seconds must be from 0.1 to 600")
    return arguments


def measure(name: str, lab: Lab) -> list[Figure] | None:
    """A benchmark that got a wrong answer has no figures."""
    print(f"\n{name}", flush=True)
    started = time.monotonic()
    try:
        with lab.cleanup:
            figures = list(BENCHMARKS[name](lab))
    except Exception:
        traceback.print_exc()
        return None
    print(*(figure.text() for figure in figures), f"  (took {time.monotonic() - started:.0f} s)", sep="\n", flush=True)
    return figures


def run(names: list[str], size: Size, report: Report, keep_in: Path | None) -> list[str]:
    """Returns the names of the benchmarks that failed."""
    failed = []
    with open_lab(size) as lab:
        for name in names:
            figures = measure(name, lab)
            if figures is None:
                failed.append(name)
            report.figures[name] = figures or []
            if keep_in:
                report.save(keep_in)
    return failed


def main() -> int:
    arguments = parse_arguments()
    isolate_environment()
    size = SIZES[arguments.size]
    size = replace(size, seconds=arguments.seconds or size.seconds)
    report = Report.read(arguments.resume) if arguments.resume else Report(arguments.size)
    names = arguments.names or ([] if arguments.resume else list(BENCHMARKS))
    if names and report.size != arguments.size:
        sys.exit(f"{arguments.resume} has results of another size. Pass --size {report.size}.")
    failed = run(names, size, report, arguments.json) if names else []
    if arguments.json:
        report.save(arguments.json)
    if arguments.markdown:
        arguments.markdown.write_text(report.markdown())
    if arguments.plot:
        arguments.plot.write_text(plot(report))
    verdicts = [figure.verdict for figure in report.all()]
    print(f"\n{verdicts.count('met')} met, {verdicts.count('missed')} missed at size {report.size} on {report.machine}")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
