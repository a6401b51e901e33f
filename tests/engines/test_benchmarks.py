"""The benchmark command works, and gives no figure for a wrong answer. Nothing here depends on speed."""

import json
import subprocess
from contextlib import closing
from xml.etree import ElementTree

import pytest

from benches import wrk
from benches.figures import Figure, Target, WrongAnswerError
from benches.lab import Client, open_lab, signed_in
from benches.sizes import SIZES
from harness.paths import CHECKOUT


def run(*arguments):
    return subprocess.run([CHECKOUT / "benches/run", *arguments], capture_output=True, text=True)


def test_every_benchmark_runs_at_the_tiny_size(tmp_path):
    kept, table, plot = tmp_path / "results.json", tmp_path / "table.md", tmp_path / "plot.svg"
    finished = run("--size", "tiny", "--json", kept, "--markdown", table, "--plot", plot)
    assert finished.returncode == 0, finished.stdout + finished.stderr

    refusal = run("no-such-benchmark")
    assert refusal.returncode == 2
    figures = json.loads(kept.read_text())["figures"]
    assert list(figures) == refusal.stderr.split("Choose from: ")[1].strip().split(", ")
    for name, rows in figures.items():
        assert rows and all(row["ours"] > 0 and row["baseline"] > 0 for row in rows), name
        assert table.read_text().count(f"| `{name}` |") == len(rows)
    assert figures["delta-unchanged-30ms"][1]["ours"] == 2  # Storage requests
    labels = {text.text for text in ElementTree.parse(plot).iterfind("{*}text")}
    assert {row["work"] for rows in figures.values() for row in rows if row["target"]} <= labels

    assert run("--resume", kept, "--markdown", tmp_path / "again.md").returncode == 0
    assert (tmp_path / "again.md").read_text() == table.read_text()


def test_a_refusal_or_another_body_is_no_figure(local_sandur):
    url, headers = f"{local_sandur.url}/v1/default/namespaces", signed_in(local_sandur)
    with open_lab(SIZES["tiny"]) as lab, lab.cleanup, closing(Client(local_sandur.url)) as stranger:
        with pytest.raises(WrongAnswerError, match="No request succeeded"):
            wrk.read(lab, url, {}, 0)
        with pytest.raises(WrongAnswerError, match="didn't send 50000 bytes each"):
            wrk.read(lab, url, headers, 50_000)
        with pytest.raises(WrongAnswerError, match="answered 401"):
            stranger.time("GET", "/v1/default/namespaces")


@pytest.mark.parametrize(
    ("ours", "target", "verdict"),
    [
        (25, Target(0.25, is_minimum=True), "met"),
        (24, Target(0.25, is_minimum=True), "missed"),
        (150, Target(1.5), "met"),
        (151, Target(1.5), "missed"),
        (29, Target(30, is_absolute=True), "met"),
        (31, Target(30, is_absolute=True), "missed"),
        (1, None, ""),
    ],
)
def test_verdicts(ours, target, verdict):
    assert Figure("work", ours, "ms", "baseline", 100, target).verdict == verdict
