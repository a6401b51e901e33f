"""What any release has stored still works: as it is, moved to Postgres, restored from a backup, and years later."""

import re
import shutil
from contextlib import closing

import pytest

from harness import manual, paths
from harness.clients import pyiceberg_catalog, read_delta
from harness.delta_readers import Endpoint, mirror_route
from harness.paths import CHECKOUT
from harness.process import wait_until
from harness.sandur import WAREHOUSE, table_path
from upgrade import left_out, monitoring, upkeep
from upgrade.checks import Checks, assert_rows, field_ids, local
from upgrade.commands import run_documented
from upgrade.everything import check_everything
from upgrade.site import ARCHIVES, DATA, PAUSED, Site, now_ms

TEN_YEARS_MS = 3653 * 86_400_000


@pytest.fixture(params=sorted(path.name for path in ARCHIVES.iterdir() if path.is_dir()))
def release(request):
    return ARCHIVES / request.param


@pytest.fixture
def site(minio, start_sandur):
    with closing(Site(minio, start_sandur)) as site:
        yield site


def test_this_version_has_its_archives():
    for name in ("sqlite", "postgres"):
        assert (ARCHIVES / paths.binary_version() / f"{name}.tar.xz").exists(), "Run tests/upgrade/make"


def test_the_data_folder(site, release):
    site.unpack(release / "sqlite.tar.xz")
    if site.is_since("0.2.0"):
        upkeep.check_recovery(site)
    check_everything(site)


def test_the_dump(site, release, postgres):
    site.unpack(release / "postgres.tar.xz", postgres.new_database())
    if site.is_since("0.2.0"):
        upkeep.check_recovery(site)
    check_everything(site)


def test_the_data_folder_moved_to_postgres_and_restored_from_a_dump(site, release, postgres, tmp_path):
    site.unpack(release / "sqlite.tar.xz")
    site.database_url = postgres.new_database()
    assert f"It is in {DATA}/secret.key" in run_documented(
        "move-from-sqlite-to-postgres", tmp_path, DATA, site.database_url
    )
    moved = Checks(site, site.start(PAUSED))
    moved.answers_are_the_same()
    run_documented("back-up-postgres", tmp_path, DATA, site.database_url)
    moved.server.kill()

    site.database_url = postgres.new_database()
    run_documented("restore-postgres", tmp_path, DATA, site.database_url)
    check_everything(site)


def test_the_data_folder_backed_up_while_it_runs_and_restored(site, release, tmp_path):
    site.unpack(release / "sqlite.tar.xz")
    server = site.start(PAUSED)
    only_in_the_wal = "/v1/default/namespaces/upkeep/properties"
    server.call("POST", only_in_the_wal, {"updates": {"backed": "up"}})
    run_documented("back-up-sqlite", tmp_path, DATA)
    with pytest.raises(AssertionError, match="is not empty"):
        run_documented("back-up-sqlite", tmp_path, DATA)
    server.kill()
    shutil.rmtree(DATA)

    run_documented("restore-sqlite", tmp_path, DATA)
    server = check_everything(site)
    assert server.call("POST", only_in_the_wal, {"removals": ["backed"]})["removed"] == ["backed"]


def test_after_ten_years_what_has_expired_goes_and_the_tables_stay(site, release):
    site.unpack(release / "sqlite.tar.xz", age_ms=TEN_YEARS_MS)
    # These flags also set how often expired things are looked for.
    checks = Checks(site, site.start("--translation-grace-seconds=1", "--event-retention-seconds=1"))
    server, analyst = checks.server, site.facts["analyst"]
    # Housekeeping comes to dropped tables last.
    wait_until(lambda: not local(site.facts["dropped"]["doomed"]["location"]).exists(), "the purge")
    assert local(site.facts["dropped"]["dropped"]["location"]).exists()
    assert server.request("GET", f"/admin/v1/jobs/{site.facts['finished-job']}").status_code == 404
    assert [checks.signs_in(analyst["secrets"][name]) for name in ("lasting", "passing")] == [True, False]
    assert [checks.load_status("sales.orders", analyst["tokens"][name]) for name in ("lasting", "passing")] == [
        200,
        401,
    ]
    checks.rows_are(site.facts["rows"])
    long_ago = now_ms() - TEN_YEARS_MS // 2
    for table in ("console_sessions", "conversion_runs", "retirements"):
        assert not site.values(f"SELECT 1 FROM {table} WHERE expires_at < {long_ago}"), table
    assert not site.values("SELECT 1 FROM garbage WHERE contents LIKE '%unpublished%'")
    if site.is_since("0.2.0"):
        monitoring.check_events_have_expired(checks)


def test_tables_keep_their_field_ids_and_gain_the_columns_that_were_left_out(site):
    site.unpack(left_out.ARCHIVE)
    server = site.start()
    for name, rows in left_out.DELTA_ROWS.items():
        before, after = site.facts["field-ids"][name], field_ids(server.load(name)["metadata"])
        assert before.items() < after.items()
        assert_rows(site.catalog(server).load_table(name).scan().to_arrow(), rows, name)
    path = f"s3://default/{left_out.ICEBERG_TABLE.replace('.', '/')}"
    assert_rows(read_delta(path, options=Endpoint.gateway(server).options), left_out.ICEBERG_ROWS_AS_DELTA, path)


def test_a_restored_catalog_catches_up_with_later_commits(start_sandur, tmp_path):
    server = start_sandur(env={"SANDUR_SECRET_KEY": None})
    data, name, rows = server.data_dir, "mine.orders", [{"id": number} for number in range(3)]
    table = f"{WAREHOUSE}/{table_path(name)}"
    server.call("POST", "/v1/default/namespaces", {"namespace": ["mine"]})
    server.call("POST", f"{table}/rows?columns=id:long", rows[:1])
    folder = local(server.call("PUT", mirror_route(name))["location"])
    run_documented("back-up-sqlite", tmp_path, data)
    for row in rows[1:]:
        server.call("POST", f"{table}/rows", [row])
        server.call("PUT", mirror_route(name))
    server.kill()

    run_documented("restore-sqlite", tmp_path, data)
    server = start_sandur(PAUSED, data_dir=data, env={"SANDUR_SECRET_KEY": None})
    assert_rows(pyiceberg_catalog(server).load_table(name).scan().to_arrow(), rows[:1], "the restored table")
    server.kill()
    report = run_documented("catch-up", tmp_path, data)
    assert "1 to change" in report and "1 changed" in report
    server.start()
    assert_rows(pyiceberg_catalog(server).load_table(name).scan().to_arrow(), rows, "the table, caught up")

    server.call("PUT", mirror_route(name))
    assert_rows(read_delta(folder), rows, "the mirror")


def test_what_a_release_stored_opens_after_its_key_is_rotated(site, release, postgres, tmp_path):
    site.unpack(release / "postgres.tar.xz", postgres.new_database())
    old_key = (DATA / "secret.key").read_text()
    run_documented("change-the-secret-key", tmp_path, DATA, site.database_url)
    assert (DATA / "secret.key").read_text() != old_key
    Checks(site, site.start(PAUSED)).credentials_sign_in(has_new_key=True)


def test_a_key_from_the_environment_is_changed_to_the_one_given(start_sandur, tmp_path):
    old_key = "A" * 43 + "="
    server = start_sandur(env={"SANDUR_SECRET_KEY": old_key})
    namespace = server.new_namespace()
    server.kill()
    run_documented("a-key-that-you-keep-yourself", tmp_path, server.data_dir, secret_key=old_key)
    new_key = (tmp_path / "new.key").read_text().strip()
    server = start_sandur(data_dir=server.data_dir, env={"SANDUR_SECRET_KEY": new_key})
    server.call("GET", f"/v1/default/namespaces/{namespace}")


def test_every_command_on_the_page_is_run():
    tests = "".join(
        (CHECKOUT / "tests/engines" / name).read_text() for name in ("test_upgrade.py", "test_move_database.py")
    )
    run = {f"docs/backup.md#{section}" for section in re.findall(r'run_documented\(\s*"([a-z-]+)"', tests)}
    assert run == {block.name for block in manual.blocks("docs/backup.md")}
