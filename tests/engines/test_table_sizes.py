"""Previews and sizes of tables that real engines wrote, against what those engines read."""

from contextlib import closing

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from harness.clients import DuckDb, pyiceberg_catalog, read_delta
from harness.sandur import WAREHOUSE, table_path


def getter(server, name):
    return lambda rest: server.call("GET", f"{WAREHOUSE}/{table_path(name)}{rest}")


def previewed_ids(get, query=""):
    return sorted(row["values"][0] for row in get(f"/preview?columns=id{query}")["rows"])


def test_the_sizes_of_a_delta_table_are_those_that_deltalake_reads_also_once_its_log_is_cut(local_sandur, tmp_path):
    folder = tmp_path / "lake" / "t"
    for start in (0, 10, 20):
        write_deltalake(folder, pa.table({"id": range(start, start + 10)}), mode="append")
    DeltaTable(folder).delete("id % 3 = 0")
    DeltaTable(folder).create_checkpoint()
    write_deltalake(folder, pa.table({"id": [100], "note": ["new"]}), mode="append", schema_mode="merge")
    DeltaTable(folder).optimize.compact()
    DeltaTable(folder).restore(1)
    local_sandur.connect(folder.parent)
    local_sandur.link("lake.t", folder)
    get = getter(local_sandur, "lake.t")

    ids = [sorted(read_delta(folder, version)["id"].to_pylist()) for version in range(7)]
    sizes = [(len(ids[version]), len(DeltaTable(folder, version).file_uris())) for version in range(7)]
    assert [previewed_ids(get, f"&version={version}") for version in range(7)] == ids
    assert previewed_ids(get) == ids[-1]
    commits = get("/history?sizes")["commits"][::-1]
    assert [(it["size"]["rows"], it["size"]["files"]) for it in commits] == sizes
    for (rows_before, _), commit in zip([(0, 0), *sizes], commits, strict=False):
        assert rows_before + commit["effect"]["rows-added"] - commit["effect"]["rows-removed"] == commit["size"]["rows"]
    assert commits[4]["effect"]["changed-schema"] and not commits[5]["effect"]["changed-schema"]

    for version in range(3):
        (folder / f"_delta_log/{version:020}.json").unlink()
    local_sandur.link("lake.cut", folder)
    get = getter(local_sandur, "lake.cut")
    assert [(it["size"]["rows"], it["size"]["files"]) for it in get("/growth")["points"]] == sizes[3:]
    assert get("/history?sizes")["commits"][-1]["effect"]["rows-removed"] is None
    assert get("")["current"]["size"] == get("/file-sizes")["size"] == commits[-1]["size"]


def test_an_iceberg_table_with_deletes_has_exact_rows_or_says_that_they_are_a_bound(local_sandur):
    namespace, catalog = local_sandur.new_namespace(), pyiceberg_catalog(local_sandur)
    with closing(DuckDb.signed_in(local_sandur)) as duck:
        for version, listed in [(2, (10, True)), (3, (7, False))]:
            name = f"{namespace}.v{version}"
            catalog.create_table(name, pa.schema({"id": pa.int64()}), properties={"format-version": str(version)})
            duck.execute(f"INSERT INTO sandur.{name} FROM range(10)")
            duck.execute(f"DELETE FROM sandur.{name} WHERE id < 3")
            get = getter(local_sandur, name)

            assert previewed_ids(get) == [id for (id,) in duck.execute(f"FROM sandur.{name} ORDER BY id")]
            stated, counted = get("")["current"]["size"], get("/file-sizes")["size"]
            assert (stated["rows"], stated["rows-are-upper-bound"], stated["files"]) == (10, True, 1)
            assert (counted["rows"], counted["rows-are-upper-bound"]) == listed
            effects = [it["effect"] for it in get("/history?sizes")["commits"]]
            assert [(it["rows-added"], it["rows-removed"]) for it in effects] == [(0, None), (10, 0)]
