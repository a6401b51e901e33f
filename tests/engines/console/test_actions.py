"""A table's actions, schedules and dropped tables."""

from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from deltalake.exceptions import DeltaError
from playwright.sync_api import expect

from harness.browser import namespace_page, table_page
from harness.clients import pyiceberg_catalog, read_delta
from harness.sandur import WAREHOUSE, table_path


def orders(first, count=500):
    ids = range(first, first + count)
    cities = [["Oslo", "Lyon", "Porto"][order % 3] for order in ids]
    return pa.table({"order_id": ids, "city": cities, "total": [order * 1.25 for order in ids]})


def ids_of(rows):
    return sorted(rows["order_id"].to_pylist())


def read_ids(console, name):
    return ids_of(pyiceberg_catalog(console.server).load_table(name).scan().to_arrow())


def new_table(console, commits, properties=None):
    """The name of a managed table with 500 rows from each commit, and PyIceberg's table."""
    name = f"{console.server.new_namespace()}.orders"
    table = pyiceberg_catalog(console.server).create_table(name, orders(0).schema, properties=properties or {})
    for commit in range(commits):
        table.append(orders(commit * 500))
    return name, table


def folder_of(table):
    return Path(table.location().removeprefix("file://"))


def field(console, label):
    return console.page.get_by_label(label, exact=True)


def checkbox(console, name):
    return console.page.get_by_role("checkbox", name=name)


def confirm(console, button):
    console.page.get_by_label("to confirm").fill("orders")
    console.button(button).click()


def test_dry_runs_lead_to_an_optimize_and_a_vacuum_with_the_same_options(console):
    name, table = new_table(console, 4, {"history.expire.max-snapshot-age-ms": "1"})
    old_files = set(folder_of(table).rglob("*.parquet"))
    console.open(f"{table_page(name)}/upkeep")
    console.link("Optimize").click()
    console.check("actions-optimize", quick=True)
    field(console, "Cluster by").fill("city, order_id")
    console.button("Dry run").click()
    expect(console.main).to_contain_text("4 files would be rewritten into about 1 file")
    console.check("actions-optimize-dry-run")
    assert len(table.refresh().scan().plan_files()) == 4
    console.button("Optimize with these options").click()
    expect(console.main).to_contain_text("Rewrote 4 files into 1 file")
    assert table.refresh().properties["sandur.cluster-by"] == '["city","order_id"]'

    console.open(f"{table_page(name)}/vacuum")
    field(console, "Keep replaced files for").fill("0")
    console.button("Dry run").click()
    expect(console.error).to_contain_text("less than a day")
    expect(field(console, "Keep replaced files for")).to_be_focused()
    console.check("actions-vacuum-refused")
    checkbox(console, "Force a short retention").check()
    console.button("Dry run").click()
    expect(console.main).to_contain_text("4 snapshots from the table's history")
    expect(console.main).to_contain_text(min(old_files).name)
    console.check("actions-vacuum-dry-run")
    assert all(file.exists() for file in old_files)
    confirm(console, "Vacuum with these options")
    expect(console.main).to_contain_text("The vacuum has deleted")
    assert not any(file.exists() for file in old_files)
    assert read_ids(console, name) == list(range(2000))

    console.link("Upkeep").click()
    console.link("Vacuum: dry run").click()
    console.link("Change options").click()
    expect(checkbox(console, "Force a short retention")).to_be_checked()


def test_a_schedule_is_made_changed_and_removed_and_a_comparison_shows_what_differs(console):
    server = console.server
    name, table = new_table(console, 1)
    namespace = name.split(".")[0]
    listing = f"{WAREHOUSE}/schedules?namespace={namespace}&table=orders"
    copy = pyiceberg_catalog(server).create_table(f"{namespace}.copy", orders(0).schema)
    moved = orders(7, 1).set_column(1, "city", pa.array(["Bergen"]))
    copy.append(pa.concat_tables([orders(0, 7), moved, orders(8, 490)]))

    console.open(f"{table_page(name)}/compare")
    console.check("actions-compare", quick=True)
    field(console, "Other table").fill("copy")
    field(console, "Key columns").fill("order_id")
    console.button("Compare").click()
    expect(console.main).to_contain_text(f"{name} has 500 rows, but {namespace}.copy has 498 rows")
    expect(console.main.get_by_role("row", name="7 city Lyon Bergen")).to_be_visible()
    expect(console.main.get_by_role("row", name="499 Lyon 623.75")).to_be_visible()
    console.check("actions-comparison")

    console.open(f"{table_page(name)}/upkeep")
    console.link("New schedule").click()
    console.check("actions-new-schedule", quick=True)
    field(console, "Run every").fill("6")
    field(console, "Run every: unit").select_option(label="hours")
    field(console, "Size of new files").fill("128")
    console.button("Create schedule").click()
    expect(console.notice).to_have_text("Created the schedule")
    checkbox(console, "Vacuum Each run").check()
    field(console, "Keep replaced files for").fill("14")
    console.button("Save schedule").click()
    expect(console.notice).to_have_text("Saved the schedule")
    console.check("actions-schedule")
    [settings] = [schedule["settings"] for schedule in server.call("GET", listing)["schedules"]]
    assert (settings["table"], settings["every-seconds"]) == ("orders", 6 * 3600)
    assert settings["optimize"]["target-file-size-bytes"] == 128 << 20
    assert settings["vacuum"] == {"dry-run": False, "retention-seconds": 14 * 86400, "force": False}

    console.open(f"{table_page(name)}/upkeep")
    expect(console.main.get_by_role("region", name="Comparisons")).to_contain_text("Different")
    console.check("actions-upkeep")
    console.open("warehouses/default/schedules")
    expect(console.main.get_by_role("row", name=name)).to_contain_text("6 hours")
    console.check("actions-schedules", quick=True)
    console.link(name).click()
    console.link("Remove").click()
    console.check("actions-remove-schedule", quick=True)
    console.button("Remove schedule").click()
    expect(console.notice).to_have_text("Removed the schedule")
    assert server.call("GET", listing)["schedules"] == []
    assert len(table.refresh().snapshots()) == 1


def test_a_rollback_undoes_only_the_commits_that_it_showed_and_a_mirror_follows(console):
    name, table = new_table(console, 3)
    good = table.snapshots()[0].snapshot_id
    console.open(f"{table_page(name)}/rollback")
    console.link(f"Roll back to {good}").click()
    expect(console.main).to_contain_text("This undoes 2 commits")
    table.append(orders(1500))
    console.button("Roll back").click()
    expect(console.error).to_contain_text("table-changed")
    expect(console.main).to_contain_text("This undoes 3 commits")
    console.check("actions-rollback")
    assert len(read_ids(console, name)) == 2000
    console.button("Roll back").click()
    expect(console.notice).to_contain_text(f"Rolled back to version {good}")
    assert read_ids(console, name) == list(range(500))

    console.open(f"{table_page(name)}/mirror")
    field(console, "Check the mirror every").fill("120")
    console.button("Start mirror").click()
    expect(console.notice).to_have_text("The mirror is up to date")
    expect(field(console, "Check the mirror every: unit")).to_have_value("minute")
    console.check("actions-mirror")
    assert ids_of(read_delta(folder_of(table))) == list(range(500))
    console.link("Stop mirror").click()
    console.check("actions-stop-mirror", quick=True)
    confirm(console, "Stop mirror")
    expect(console.notice).to_have_text("Stopped the mirror")
    assert console.server.request("GET", f"{WAREHOUSE}/{table_path(name)}/mirror").status_code == 404


def test_a_table_in_a_followed_folder_gets_options_and_is_adopted_once_its_losses_are_accepted(console, tmp_path):
    server, folder = console.server, tmp_path / "orders"
    write_deltalake(folder, orders(0), configuration={"delta.appendOnly": "true"})
    write_deltalake(folder, orders(500), mode="append")
    server.connect(tmp_path, read_only=False)
    namespace = [server.new_namespace(), "landing"]
    server.call("POST", f"{WAREHOUSE}/shortcuts", {"namespace": namespace, "location": f"file://{tmp_path}"})
    name = ".".join([*namespace, "orders"])

    def options():
        found = server.call("GET", f"{WAREHOUSE}/{table_path(name)}?brief")["options"]
        return found["history"], found["repair"]

    console.open(f"{table_page(name)}/options")
    field(console, "Files to repair").select_option("all")
    console.button("Save options").click()
    expect(console.notice).to_have_text("Saved the options")
    console.check("actions-options-linked")
    console.open(f"{namespace_page('.'.join(namespace))}/options")
    console.check("actions-options-folder", quick=True)
    field(console, "Versions to keep").fill("20")
    console.button("Save options").click()
    expect(console.notice).to_have_text("Saved the options")
    assert options() == (20, "all")
    console.open(f"{table_page(name)}/options")
    console.button("Reset all to the folder's").click()
    expect(console.notice).to_have_text("Saved the options")
    assert options() == (20, "needed")

    console.open(f"{table_page(name)}/adopt")
    console.check("actions-adopt", quick=True)
    console.button("Dry run").click()
    expect(console.main).to_contain_text("can be adopted, if you accept the losses")
    expect(console.main.get_by_role("region", name="Recent writers")).to_contain_text("delta-rs")
    console.check("actions-adopt-dry-run")
    checkbox(console, "Rows can then be changed and deleted").check()
    confirm(console, "Adopt the table")
    expect(console.main).to_contain_text("is now a managed Iceberg table")
    assert read_ids(console, name) == ids_of(read_delta(folder)) == list(range(1000))
    with pytest.raises(DeltaError, match="sandurReadOnly"):
        write_deltalake(folder, orders(1000), mode="append")


def test_a_table_is_protected_renamed_dropped_restored_and_given_up(console):
    name, table = new_table(console, 2, {"comment": "One row for each order", "owner": "sales"})
    catalog, namespace = pyiceberg_catalog(console.server), name.split(".")[0]
    console.open(f"{table_page(name)}/options")
    checkbox(console, "Protected").check()
    console.button("Save options").click()
    expect(console.notice).to_have_text("Saved the options")
    console.check("actions-options-managed")
    console.open(f"{table_page(name)}/drop")
    expect(console.error).to_contain_text("protected")
    console.open(f"{table_page(name)}/options")
    console.link("Edit sandur.protected").click()
    console.check("actions-property", quick=True)
    console.button("Remove property").click()
    expect(console.notice).to_have_text("Removed sandur.protected")
    assert table.refresh().properties["owner"] == "sales" and "sandur.protected" not in table.properties

    console.open(f"{table_page(name)}/drop")
    expect(console.main).to_contain_text("1,000 rows, 2 files")
    console.page.get_by_role("radio", name="Purge them").check()
    console.check("actions-drop")
    confirm(console, "Drop table")
    expect(console.notice).to_have_text(f"Dropped {name}")
    assert catalog.list_tables(namespace) == []

    console.open("warehouses/default/dropped-tables")
    expect(console.row(name)).to_contain_text("Are purged")
    console.check("actions-dropped-tables")
    console.row(name).get_by_role("link", name="Restore").click()
    console.check("actions-restore", quick=True)
    field(console, "Restore as").fill("restored")
    console.button("Restore table").click()
    expect(console.notice).to_have_text(f"Restored {namespace}.restored")
    console.open(f"{table_page(f'{namespace}.restored')}/rename")
    console.check("actions-rename", quick=True)
    field(console, "New name").fill(name)
    console.button("Rename table").click()
    expect(console.notice).to_have_text(f"Renamed {namespace}.restored to {name}")
    assert read_ids(console, name) == list(range(1000))

    catalog.drop_table(name)
    console.open("warehouses/default/dropped-tables")
    console.row(name).get_by_role("link", name="Give up").click()
    console.check("actions-give-up", quick=True)
    confirm(console, "Give up table")
    expect(console.notice).to_have_text(f"Gave up {name}")
    dropped = console.server.call("GET", f"{WAREHOUSE}/dropped-tables")["dropped-tables"]
    assert [namespace] not in [entry["namespace"] for entry in dropped]
