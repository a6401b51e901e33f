"""Figures, their targets, and the forms in which they are shown and kept."""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path


class WrongAnswerError(Exception):
    """What was timed didn't do its work."""


def check(holds: object, what: str) -> None:
    if not holds:
        raise WrongAnswerError(what)


def amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


@dataclass(frozen=True)
class Target:
    bound: float
    is_minimum: bool = False
    is_absolute: bool = False
    """Otherwise `bound` is a multiple of the baseline."""


@dataclass(frozen=True)
class Figure:
    work: str
    ours: float
    unit: str
    baseline_work: str
    baseline: float
    target: Target | None = None
    remark: str = ""

    @property
    def share_of_allowance(self) -> float | None:
        """1 is on target and less is better, for rates and costs alike."""
        if not self.target:
            return None
        bound = self.target.bound * (1 if self.target.is_absolute else self.baseline)
        return bound / self.ours if self.target.is_minimum else self.ours / bound

    @property
    def verdict(self) -> str:
        share = self.share_of_allowance
        return "" if share is None else "met" if share <= 1 else "missed"

    @property
    def goal(self) -> str:
        if not self.target:
            return "none"
        bound = amount(self.target.bound, self.unit) if self.target.is_absolute else f"{self.target.bound:g}x"
        return f"{'at least' if self.target.is_minimum else 'at most'} {bound}"

    def cells(self) -> list[str]:
        ours = amount(self.ours, self.unit) + (f" ({self.remark})" if self.remark else "")
        baseline = f"{amount(self.baseline, self.unit)} ({self.baseline_work})"
        return [self.work, ours, baseline, f"{self.ours / self.baseline:.3g}x", self.goal, self.verdict]

    def text(self) -> str:
        work, ours, baseline, ratio, goal, verdict = self.cells()
        return f"  {verdict:<8}{work}: {ours}\n{'':<10}{ratio} of {baseline}; target: {goal}"


def this_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, {memory:.0f} GiB"


@dataclass
class Report:
    size: str
    machine: str = field(default_factory=this_machine)
    figures: dict[str, list[Figure]] = field(default_factory=dict)
    """By benchmark. One that failed has none."""

    @classmethod
    def read(cls, file: Path) -> "Report":
        kept = json.loads(file.read_text())
        figures = {
            name: [Figure(**{**row, "target": row["target"] and Target(**row["target"])}) for row in rows]
            for name, rows in kept["figures"].items()
        }
        return cls(kept["size"], kept["machine"], figures)

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def all(self) -> list[Figure]:
        return [figure for figures in self.figures.values() for figure in figures]

    def markdown(self) -> str:
        rows = [["Benchmark", "Work", "Sandur", "Baseline", "Ratio", "Target", "Result"], ["---"] * 7]
        for name, figures in self.figures.items():
            cells = [figure.cells() for figure in figures] or [[""] * 5 + ["failed"]]
            rows += [[f"`{name}`", *row] for row in cells]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)
