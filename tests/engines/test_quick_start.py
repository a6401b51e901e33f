"""What a new user pastes works: the snippet that the server prints, and the README's example."""

import os
import re
import shutil
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest
from pyiceberg.exceptions import BadRequestError

from harness.clients import DuckDb, pyiceberg_catalog, read_delta
from harness.paths import CHECKOUT
from harness.rows import assert_same_rows
from harness.sandur import ADMIN_SECRET

LAKE = CHECKOUT / "examples/lake"
MOUNT = ("--mount", f"lake={LAKE}")


def run_python(code, **env):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | env)
    assert result.returncode == 0, f"{code}\n{result.stderr}"
    return result.stdout


@pytest.mark.parametrize("env", [{}, {"SANDUR_ADMIN_SECRET": ADMIN_SECRET}], ids=["made-secret", "given-secret"])
def test_the_printed_snippet_signs_in_and_lists_the_mount(start_sandur, env):
    server = start_sandur(*MOUNT, env={"SANDUR_ADMIN_SECRET": None, "SANDUR_SECRET_KEY": None} | env)
    snippet = server.process.wait_for_output(r"(?ms)^(from|import) .*^print\(.*?\n")[0]
    assert "('lake',)" in run_python(snippet, **env)


def test_the_readmes_python_runs_against_the_example_lake(start_sandur):
    server = start_sandur(*MOUNT)
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    assert blocks, "The README has no Python example"
    code = re.sub(r"http://(127\.0\.0\.1|localhost):8181", server.url, "\n".join(blocks))
    code = re.sub(r'"admin:[^"]+"', f'"{server.credential}"', code)
    assert "order_id" in run_python(code, SANDUR_ADMIN_SECRET=ADMIN_SECRET)


def test_the_example_lake_reads_as_iceberg_beside_a_table_of_ones_own(start_sandur):
    catalog = pyiceberg_catalog(start_sandur(*MOUNT))
    assert catalog.list_tables("lake") == [("lake", "customers"), ("lake", "orders")]
    for name in ("customers", "orders"):
        assert_same_rows(catalog.load_table(f"lake.{name}").scan().to_arrow(), read_delta(LAKE / name), name)

    rows = pa.table({"id": [1, 2]})
    catalog.create_namespace("mine")
    catalog.create_table("mine.t", rows.schema).append(rows)
    assert_same_rows(catalog.load_table("mine.t").scan().to_arrow(), rows)


def test_an_engine_that_writes_to_a_mounted_table_is_told_why_not_and_leaves_the_source_alone(start_sandur, tmp_path):
    lake = shutil.copytree(LAKE, tmp_path / "lake")
    before = sorted(lake.rglob("*"))
    server = start_sandur("--mount", f"lake={lake}")
    duck = DuckDb.signed_in(server)
    for table in ("orders", "customers"):
        with pytest.raises(duckdb.Error, match="Delta writer"):
            duck.arrow(f"INSERT INTO sandur.lake.{table} FROM sandur.lake.{table}")
    customers = pyiceberg_catalog(server).load_table("lake.customers")
    with pytest.raises(BadRequestError, match="Delta writer"):
        customers.append(customers.scan().to_arrow())
    assert sorted(lake.rglob("*")) == before
