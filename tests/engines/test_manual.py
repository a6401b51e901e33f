"""The manual is true: its commands run, its links lead somewhere, and it leaves out no page, flag or metric."""

import re
import subprocess
from contextlib import closing

import pyarrow as pa
import pytest
import requests
import yaml

from harness import manual, paths
from harness.clients import pyiceberg_catalog
from harness.manual import PAGES, Block
from harness.process import free_port, wait_until
from harness.sandur import ADMIN_SECRET
from harness.terminal import FIRST_TABLES, SIGN_IN, START, Terminal
from test_tls_and_proxies import certificate

PRODUCTION = "docs/guides/production.md"

# Every other block is run here, so a new one must work or be listed. A page's name stands for all of its blocks.
RUN_BY = {
    "docs/api.md#metrics 2": "test_manual.py",
    "docs/backup.md": "test_upgrade.py",
    "docs/comparisons.md#canonical-form": "test_inspect.py",
    "docs/delta-readers.md#deltalake-and-polars": "test_gateway.py",
    "docs/delta-readers.md#duckdb": "test_gateway.py",
    "docs/delta-readers.md#trino": "test_iceberg_as_delta.py",
    "docs/docker.md#with-postgres-and-minio": "test_docker.py",
    "docs/engines.md#clickhouse": "test_documented_clients.py",
    "docs/engines.md#clickhouse-by-name": "test_unity.py",
    "docs/engines.md#daft": "test_documented_clients.py",
    "docs/engines.md#deltalake-by-name": "test_unity.py",
    "docs/engines.md#duckdb-by-name": "test_unity.py",
    "docs/engines.md#duckdb": "test_documented_clients.py",
    "docs/engines.md#polars": "test_documented_clients.py",
    "docs/engines.md#polars-by-name": "test_unity.py",
    "docs/engines.md#pyiceberg": "test_documented_clients.py",
    "docs/engines.md#sail": "test_documented_clients.py",
    "docs/engines.md#sail-by-name": "test_unity.py",
    "docs/engines.md#spark": "test_spark.py",
    "docs/engines.md#trino": "test_trino.py",
    "docs/events.md#check-the-signature": "test_events.py",
    "docs/events.md#webhooks": "test_events.py",
    PRODUCTION: "test_manual.py",
    "docs/imports.md#walk-through": "test_imports.py",
    "docs/imports.md#walk-through 2": "test_imports.py",
    "docs/imports.md#walk-through 3": "test_imports.py",
    "docs/kubernetes.md#install 2": "test_helm.py",
    "docs/optimize.md#when-to-use-spark": "test_optimize.py",
}
NOT_RUN = {
    "docs/api.md#jobs": "is the outline of an answer",
    "docs/architecture.md#reading-and-changing-a-table": "is a diagram",
    "docs/docker.md#the-image": "needs a Docker engine",
    "docs/docker.md#with-postgres-and-minio 2": "needs a Docker engine",
    "docs/engines.md#snowflake-untested": "needs a real cloud",
    "docs/engines.md#trino-on-azure-untested": "needs a real cloud",
    "docs/faults.md#how-it-is-tested": "is this suite",
    "docs/fuzzing.md#fuzzing": "needs an instrumented build; cargo test replays the kept inputs",
    "docs/kubernetes.md#install": "needs a cluster",
    "docs/kubernetes.md#install 3": "needs a cluster; test_kubernetes.py runs it on an API server",
    "docs/performance.md#running-the-benchmarks": "needs a release build; test_benchmarks.py runs the smallest size",
    "docs/storage.md#onelake": "needs a real cloud",
    "docs/testing.md#engine-suites": "is this suite",
    "docs/testing.md#writing-an-engine-test": "is a pattern for this suite",
}
# The fixture that makes what a guide says its reader already has.
STARTS_WITH = {"docs/guides/move-in.md": "old_catalog", "docs/guides/share-a-delta-lake.md": "delta_lake"}


def commands(page):
    others = {START, FIRST_TABLES, SIGN_IN, *RUN_BY, *NOT_RUN}
    return [block for block in manual.blocks(page) if not {block.name, page} & others]


@pytest.fixture
def terminal(tmp_path, start_sandur, minio, oidc):
    stand_ins = {
        "127.0.0.1:8182": f"127.0.0.1:{free_port()}",
        "http://127.0.0.1:9000": minio.endpoint,
        "S3_ACCESS_KEY": minio.access_key,
        "S3_SECRET_KEY": minio.secret_key,
        "s3://lake": minio.new_bucket(),
        "https://id.example.com/realms/data": oidc.issuer,
    }
    env = {**minio.environment, "SANDUR_ALLOW_OUTBOUND": "127.0.0.1"}
    with closing(Terminal(tmp_path, start_sandur, stand_ins, env)) as terminal:
        yield terminal


@pytest.fixture
def delta_lake(terminal, minio):
    minio.upload(paths.CHECKOUT / "examples/lake", terminal.filled("s3://lake/delta"))


@pytest.fixture
def old_catalog(terminal, start_sandur, minio):
    old = start_sandur("--warehouse", terminal.filled("s3://lake/old"), env=minio.environment)
    catalog, rows = pyiceberg_catalog(old, minio.iceberg_keys), pa.table({"order_id": [1, 2, 3]})
    catalog.create_namespace("sales")
    catalog.create_table("sales.orders", rows.schema).append(rows)
    catalog.create_table("sales.returns", rows.schema).append(rows[:1])
    terminal.add_stand_ins({"https://catalog.example.com": old.url, "MY_ID": "admin", "MY_SECRET": ADMIN_SECRET})


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_a_pages_commands_work_in_order_after_the_readmes(terminal, page, request):
    if page in STARTS_WITH:
        request.getfixturevalue(STARTS_WITH[page])
    for block in commands(page):
        terminal.run(block)


def test_the_production_guide_works_on_postgres_and_a_bucket_over_tls(terminal, postgres, tmp_path):
    cert, key = certificate(tmp_path, "production")
    gateway = f"127.0.0.1:{free_port()}"
    terminal.add_stand_ins(
        {
            "postgres://sandur:PASSWORD@db.example.com/sandur": postgres.new_database(),
            "0.0.0.0:8181": "127.0.0.1:0",
            "0.0.0.0:8182": gateway,
            "sandur.example.com:8182": gateway,
            "/etc/sandur/cert.pem": str(cert),
            "/etc/sandur/key.pem": str(key),
        }
    )
    terminal.run(Block("trust the certificate", "sh", "CURL_CA_BUNDLE=/etc/sandur/cert.pem"))
    for block in manual.blocks(PRODUCTION):
        if block.text.startswith("sandur serve"):
            server = terminal.serve(block.text)
            assert not (server.data_dir / "catalog.db").exists()
            terminal.add_stand_ins({"sandur.example.com:8181": f"127.0.0.1:{server.port}"})
        else:
            terminal.run(block)


def test_each_exception_is_for_a_block_that_exists():
    names = {*PAGES, *(block.name for page in PAGES for block in manual.blocks(page))}
    assert {*RUN_BY, *NOT_RUN} - names == set()
    assert [test for test in RUN_BY.values() if not (paths.CHECKOUT / "tests/engines" / test).exists()] == []


def test_a_block_that_is_wrong_fails(terminal):
    curl = 'curl -H "Authorization: Bearer $TOKEN" http://127.0.0.1:8181/admin/v1/warehouses/default'
    vacuum = f"{curl}/namespaces/mine/tables/orders/vacuum?wait=true -X POST"
    change = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"gc.enabled": "false"}}]}
    terminal.server.call("POST", "/v1/default/namespaces/mine/tables/orders", change)
    for language, text, cause in [
        ("sh", vacuum, "gc-disabled"),
        ("sh", "false\ntrue", "failed"),
        ("sh", "echo https://example.com", "needs a stand-in"),
        ("console", "$ echo one\ntwo", "gave"),
        ("text", "what no block printed", "gave"),
        ("python", "1 / 0", "ZeroDivisionError"),
        ("toml", "a = 1", "No test runs"),
        ("sh", f'echo "$({curl}/absent)"', "No such route"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            terminal.run(Block("wrong", language, text))


def test_the_settings_for_prometheus_scrape_the_documented_metrics(terminal):
    for name in ("docs/vacuum.md#vacuum", "docs/api.md#metrics"):
        terminal.run(manual.block(name))
    [job] = yaml.safe_load(terminal.filled(manual.block("docs/api.md#metrics 2").text))["scrape_configs"]
    token = (terminal.folder / job["authorization"]["credentials_file"]).read_text().strip()
    url = f"http://{job['static_configs'][0]['targets'][0]}/metrics"
    documented = set(re.findall(r"`(sandur_\w+?)(?:_total)?`", manual.read("docs/api.md")))
    # Only Iceberg Java sends reports, which test_metrics.py covers.
    expected = {name for name in documented if not name.startswith("sandur_engine_")}

    def served():
        answer = requests.get(url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        answer.raise_for_status()
        return set(re.findall(r"^# TYPE (\w+)", answer.text, re.MULTILINE))

    wait_until(lambda: "sandur_job_duration_seconds" in served(), "the vacuum to be counted")
    assert expected <= served() <= documented


def test_every_relative_link_and_anchor_resolves():
    broken = []
    for page in PAGES:
        for link in (link for link in manual.links(page) if "://" not in link):
            path, _, anchor = link.partition("#")
            target = (paths.CHECKOUT / page).parent / path if path else paths.CHECKOUT / page
            if not target.exists() or (anchor and anchor not in manual.anchors(str(target))):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_the_readmes_table_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\) \|", manual.read("README.md"), re.MULTILINE)
    assert ["README.md", *sorted(listed)] == PAGES


def test_every_flag_of_every_command_is_documented():
    def help_of(*command):
        return subprocess.check_output([paths.binary(), *command, "--help"], text=True)

    subcommands = set(re.findall(r"^  ([a-z][a-z-]*)  ", help_of(), re.MULTILINE)) - {"help"}
    assert {"serve", "check"} <= subcommands
    flags = {flag for name in subcommands for flag in re.findall(r"--[a-z-]+", help_of(name))}
    documented = {flag for page in PAGES for flag in re.findall(r"--[a-z-]+", manual.read(page))}
    assert flags - documented == set()
