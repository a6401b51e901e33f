"""Fills a catalog with one of everything that is stored, and notes in `site.facts` what must hold of it.

Whatever a release begins to store belongs here, or beside its check in a module that `fill` calls. `everything` runs
the checks on the catalogs of all releases, so a new check must name the release since which it holds.
"""

import json
from contextlib import closing
from typing import Any

import pyarrow as pa
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from deltalake import write_deltalake

from harness.clients import DuckDb
from harness.process import wait_until
from harness.sandur import WAREHOUSE, table_path
from upgrade import formats, mirrors, monitoring, peers, posts, sign_ins, sources, upkeep
from upgrade.recorder import (
    ADMIN,
    CENTURY,
    COLUMNS,
    DAY,
    HOUR,
    ODD_NAME,
    ROWS,
    SCHEMA,
    V1,
    Recorder,
    admin_path,
    identifier,
)
from upgrade.site import BUCKET, LAKE, PAUSED, Site


class Contents(Recorder):
    def __init__(self, site: Site) -> None:
        (LAKE / "mounted").mkdir(parents=True)
        # The short time to undrop makes housekeeping run, which notes the time for `sandur recover`.
        super().__init__(site, f"--mount=lake={LAKE}/mounted", "--undrop-seconds=1")

    def fill(self) -> None:
        site = self.site
        self.connections()
        self.managed_tables()
        self.views_and_functions()
        wait_until(lambda: site.values("SELECT value FROM settings WHERE name = 'served-at'"), "housekeeping")
        self.server.stop()
        site.run("rotate-key")

        self.server = site.start(f"--token-lifetime-seconds={CENTURY}")
        self.finished_work()
        self.server.stop()
        upkeep.store_answer_to_recovery(site)

        self.server = site.start(*monitoring.ONE_HEALTH_PASS)
        monitoring.wait_for_findings(self)
        self.server.stop()

        self.server = site.start(PAUSED)
        formats.crash_during_conversions(self)

        self.server = site.start(PAUSED, "--plan-page-files=1")
        self.unfinished_work()
        self.note_answers()
        monitoring.store_audit_records(self)
        monitoring.store_events(self)
        self.server.stop()

    def finished_work(self) -> None:
        monitoring.store_failed_subscriptions(self)
        self.access()
        sign_ins.store_roles_of_people(self)
        sign_ins.store_console_sessions(self)
        sign_ins.store_own_key(self)
        self.delta_tables()
        self.large_delta_table()
        self.iceberg_folders()
        self.imports()
        self.finished_jobs()
        formats.store_repaired_copies(self)
        formats.store_vectors_of_version_3(self)
        formats.store_patch_of_a_landed_file(self)
        formats.store_commits_of_an_iceberg_engine(self)
        formats.store_followed_folder(self)
        formats.store_served_versions(self)
        mirrors.store_adopted_table(self)
        mirrors.store_failed_and_stopped_mirrors(self)
        posts.store_folder_table(self)
        posts.store_empty_directory(self)
        upkeep.store_files_that_vacuum_must_keep(self)
        upkeep.store_rollbacks(self)
        upkeep.store_races_and_protection(self)
        upkeep.store_traces_for_recovery(self)
        self.dropped_tables()
        monitoring.store_subjects_of_health(self)
        monitoring.wait_for_failed_subscriptions(self)

    def unfinished_work(self) -> None:
        monitoring.store_waiting_subscription(self)
        self.waiting_jobs()
        formats.queue_fingerprint_from_kept_sums(self)
        mirrors.queue_adoption(self)
        mirrors.queue_end_of_mirror(self)
        upkeep.queue_vacuum(self)
        upkeep.queue_rollback(self)
        scan = {"filter": {"type": "gt", "term": "id", "value": 9}, "stats-fields": ["id"]}
        self.facts["plan"] = self.server.call("POST", f"{V1}/{table_path('sales.eu.events')}/plan", scan)

    def connections(self) -> None:
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"client_email": f"{peers.SECRET}@example.com", "private_key_id": "1", "private_key": key.decode()}
        account["token_uri"] = peers.URL
        s3 = {"access-key-id": "id", "secret-access-key": "key", "session-token": peers.SECRET, "sts": False}
        azure = {"endpoint": f"{peers.URL}/account", "sas-token": f"sv=1&sig={peers.SECRET}", "hierarchical": False}
        gcs = {"endpoint": peers.URL, "sts-endpoint": peers.URL, "service-account-key": json.dumps(account)}
        settings: dict[str, dict[str, Any]] = {
            "disk": {"url": LAKE.as_uri(), "timeout-seconds": 99, "max-file-bytes": 1 << 20},
            "bucket": {"url": f"s3://{BUCKET}"},
            "s3": {"url": "s3://s3-bucket", "read-only": True, "s3": {"endpoint": peers.URL, **s3}},
            "azure": {"url": "abfss://container@account.dfs.core.windows.net", "azure": azure},
            "gcs": {"url": "gs://gcs-bucket", "gcs": gcs, "translation-location": (LAKE / "generated").as_uri()},
        }
        for name, connection in settings.items():
            self.change("POST", f"{ADMIN}/connections", {"name": name, **connection})
        encrypted = {"endpoint": peers.URL, **s3, "encryption": "sse-kms", "kms-key-id": "key-1"}
        untested = {"name": "untested", "url": "s3://unlisted-bucket", "generate-in": "table", "s3": encrypted}
        self.change("POST", f"{ADMIN}/connections?skip-test=true", untested)
        self.change("POST", f"{ADMIN}/warehouses", {"name": "second", "location": (LAKE / "second").as_uri()})
        self.watch(f"{ADMIN}/connections", f"{ADMIN}/warehouses")
        self.watch(*(f"{ADMIN}/connections/{name}/files" for name in ("s3", "azure", "gcs")))

    def managed_tables(self) -> None:
        for namespace in (["sales"], ["sales", "eu"], ["sales", ODD_NAME], ["upkeep"], ["queued"], ["linked"]):
            self.change("POST", f"{V1}/namespaces", {"namespace": namespace, "properties": {ODD_NAME: "\0\n"}})
        self.change("POST", f"{V1}/namespaces", {"namespace": ["sales"]}, status=409)
        self.change("POST", f"{V1}/namespaces/sales/properties", {"updates": {"owner": "me"}, "removals": ["none"]})
        self.watch(f"{V1}/namespaces", f"{V1}/namespaces?parent=sales", f"{V1}/namespaces/sales")

        # As Delta, this has deletion vectors and a patch for the renamed column.
        rows = pa.Table.from_pylist(ROWS)
        self.site.catalog(self.server).create_table("sales.orders", rows.schema).append(rows)
        self.server.conversion("sales.orders")
        with closing(DuckDb.signed_in(self.server)) as duck:
            duck.execute("DELETE FROM sandur.sales.orders WHERE id = 1")
        with self.site.catalog(self.server).load_table("sales.orders").update_schema() as update:
            update.rename_column("name", "title")
        self.facts["rows"]["sales.orders"] = [{"id": row["id"], "title": row["name"]} for row in ROWS[1:]]
        self.change("PUT", f"{admin_path('sales.orders')}/mirror", {"poll-seconds": HOUR})

        # And this has a checkpoint.
        for number in range(11):
            self.post_rows("sales.eu.events", [{"id": number, "name": "a"}], f"{COLUMNS}&partition-by=name")
            self.server.conversion("sales.eu.events")
        self.post_rows("sales.eu.events", [{"id": 11, "name": "a"}], "producer=sensor&sequence=7")
        self.facts["as-delta"] = {name: self.server.conversion(name) for name in ("sales.orders", "sales.eu.events")}

        # A folder that held a file before the table did, and a second folder.
        (LAKE / "scattered").mkdir()
        (LAKE / "scattered/stray").write_text("not the table's")
        create = {"name": "scattered", "schema": SCHEMA, "location": (LAKE / "scattered").as_uri()}
        self.change("POST", f"{V1}/namespaces/sales/tables", create)
        update_path = {"action": "set-properties", "updates": {"write.data.path": (LAKE / "elsewhere").as_uri()}}
        self.change("POST", f"{V1}/{table_path('sales.scattered')}", {"requirements": [], "updates": [update_path]})
        self.post_rows("sales.scattered", [{"id": 1}])

        staged = self.change(
            "POST", f"{V1}/namespaces/sales/tables", {"name": "staged", "schema": SCHEMA, "stage-create": True}
        )
        self.facts["staged"] = staged["metadata"]
        self.watch(f"{V1}/namespaces/sales/tables")

    def views_and_functions(self) -> None:
        sql = [{"type": "sql", "dialect": "trino", "sql": "SELECT 1"}]
        version = {"version-id": 1, "timestamp-ms": 1, "representations": sql}
        view_version = {**version, "schema-id": 0, "summary": {}, "default-namespace": ["sales"]}
        view = {"name": "totals", "schema": SCHEMA, "view-version": view_version, "properties": {}}
        self.change("POST", f"{V1}/namespaces/sales/views", view)
        definition = {"definition-id": "int", "parameters": [{"name": "x", "type": "int"}], "return-type": "int"}
        function = {
            "function-uuid": "42fd3f91-bc10-41c1-8a52-92b57dd0a9b2",
            "format-version": 1,
            "definition-log": [],
            "definitions": [{**definition, "function-type": "udf", "current-version-id": 1, "versions": [version]}],
        }
        self.change("PUT", f"{WAREHOUSE}/namespaces/sales/functions/one", {"metadata": function})
        self.watch(f"{V1}/namespaces/sales/views/totals", f"{V1}/namespaces/sales/functions/one")

    def access(self) -> None:
        self.change("POST", f"{ADMIN}/roles", {"name": "analysts"})
        sales = {"warehouse": "default", "namespace": ["sales"]}
        for grant in (
            {"level": "read", **sales},
            {"level": "write", **sales, "table": "orders"},
            {"level": "manage", **sales, "view": "totals"},
            {"level": "manage", "warehouse": "second"},
            {"level": "read", "connection": "s3"},
        ):
            self.change("POST", f"{ADMIN}/grants", {"role": "analysts", **grant})
        client = f"{ADMIN}/clients/analyst"
        first = self.change("POST", f"{ADMIN}/clients", {"name": "analyst", "roles": ["analysts"]})
        second = self.change("POST", f"{client}/secret", {"overlap-seconds": DAY})
        form = {"grant_type": "client_credentials", "client_id": "analyst", "client_secret": second["client-secret"]}
        lasting, passing = {"name": "lasting"}, {"name": "passing", "lifetime-seconds": DAY}
        self.facts["analyst"] = {
            "secrets": {"passing": first["client-secret"], "lasting": second["client-secret"]},
            "tokens": {
                "session": self.server.call("POST", "/v1/oauth/tokens", data=form)["access_token"],
                **{it["name"]: self.change("POST", f"{client}/tokens", it)["token"] for it in (lasting, passing)},
            },
            "keys": {it["name"]: self.change("POST", f"{client}/keys", it) for it in (lasting, passing)},
        }
        self.watch(*(f"{ADMIN}/{it}" for it in ("clients", "roles", "grants")), f"{client}/tokens", f"{client}/keys")

    def delta_tables(self) -> None:
        options = self.site.minio.deltalake_options
        write_deltalake(f"s3://{BUCKET}/delta", pa.table({"gone": [0], "id": [0]}), storage_options=options)
        write_deltalake(LAKE / "mounted/dbo/delta", pa.table({"gone": [0], "id": [0]}))
        self.link("linked.delta", f"s3://{BUCKET}/delta", history=20, time_zone="Europe/Oslo", on_failure="last-good")
        # With a column dropped, a translation that began again would give other field ids.
        for name, location in (
            ("linked.delta", f"s3://{BUCKET}/delta"),
            ("lake.dbo.delta", f"{LAKE}/mounted/dbo/delta"),
        ):
            self.server.load(name)
            write_deltalake(
                location, pa.Table.from_pylist(ROWS), mode="overwrite", schema_mode="overwrite", storage_options=options
            )
            self.facts["rows"][name] = list(ROWS)
        self.delta_on_disk.add("lake.dbo.delta")
        # The log sets no retention for transactions, so the key's record never expires.
        self.post_rows("linked.delta", [{"id": 4, "name": "four"}])
        self.change("PUT", f"{admin_path('linked.delta')}/mirror", {"poll-seconds": HOUR})
        self.facts["as-iceberg"] = {
            name: self.server.load(name)["metadata"] for name in ("linked.delta", "lake.dbo.delta")
        }

        unknown = {"readerFeatures": ["unheardOf"], "writerFeatures": ["unheardOf"]}
        sources.commit_to_delta(
            self.site.minio, "refused", 0, sources.delta_head("id", protocol=unknown, partition_by=[])
        )
        self.link("linked.refused", f"s3://{BUCKET}/refused")
        assert self.server.conversion("linked.refused")["status"] == "failed"
        self.watch(f"{WAREHOUSE}/conversions", f"{WAREHOUSE}/shortcuts")
        self.watch(*(f"{admin_path(name)}/mirror" for name in ("linked.delta", "sales.orders")))

    def large_delta_table(self) -> None:
        sources.write_many(self.site.minio)
        self.link("many.files", f"s3://{BUCKET}/many", extra_roots=[sources.MANY_FOLDER.as_uri()])
        self.facts["many"] = {"files": sources.MANY_FILES, "metadata": self.server.load("many.files")["metadata"]}

    def iceberg_folders(self) -> None:
        for name in ("folder", "remote"):
            sources.write_iceberg(LAKE / name, ROWS)
        self.link("linked.folder", (LAKE / "folder").as_uri(), source_format="iceberg")
        self.link("linked.pinned", peers.newest_metadata(LAKE / "folder").as_uri())
        self.facts["rows"].update({"linked.folder": ROWS, "linked.pinned": ROWS})

    def imports(self) -> None:
        sign_in = {"type": "oauth2", "client-id": "id", "client-secret": peers.SECRET, "audience": "old"}
        keys = {"access-key-id": "id", "secret-access-key": "key", "session-token": peers.SECRET}
        sigv4 = {"type": "sigv4", "service": "s3tables", "region": "eu-north-1", **keys}
        signed = {"connection": "disk", "catalog": {"url": f"{peers.URL}/signed", "sign-in": sigv4}}
        catalog = {"url": f"{peers.URL}/catalog", "headers": {"Realm": peers.SECRET}, "sign-in": sign_in}
        remote, delta = {"namespace": ["old"], "name": "remote"}, {"folder": "delta", "as": "of-delta"}
        scheduled = {"connection": "disk", "catalog": catalog, "limits": "strict", "schedule": {"every-seconds": DAY}}
        for name, settings, table, mode in (
            ("links", scheduled, remote, "link"),
            ("signed", signed, {**remote, "as": "signed"}, "link"),
            ("copies", {"connection": "bucket", "limits": {"rows": 1000}}, delta, "copy"),
        ):
            route = f"{WAREHOUSE}/imports/{name}"
            self.change("POST", f"{WAREHOUSE}/imports", {"name": name, **settings})
            review = self.change("POST", f"{route}/review", {"tables": [table]})
            self.job(f"{route}/run", {"review-id": review["review-id"], "namespace": ["imported"], "mode": mode})
            self.watch(route)
        vended = {"name": "vended", "connection": "untested", "catalog": {**catalog, "vended-credentials": True}}
        self.change("POST", f"{WAREHOUSE}/imports", vended)
        self.watch(f"{WAREHOUSE}/imports/vended")
        self.facts["rows"]["imported.signed"] = ROWS
        refused = self.change("POST", f"{WAREHOUSE}/imports/copies/review", {"tables": [{"folder": "refused"}]})
        self.facts["refused-review"] = refused
        self.facts["rows"].update({"imported.remote": ROWS, "imported.of-delta": self.facts["rows"]["linked.delta"]})

    def finished_jobs(self) -> None:
        self.post_rows("upkeep.tidy", ROWS[:2], COLUMNS)
        self.post_rows("upkeep.tidy", ROWS[2:])
        self.job(f"{admin_path('upkeep.tidy')}/optimize", {"cluster-by": ["id"]})
        self.job(f"{admin_path('upkeep.tidy')}/vacuum", {"dry-run": True})
        self.change(
            "POST",
            f"{V1}/namespaces/upkeep/tables",
            {"name": "kept", "schema": SCHEMA, "properties": {"gc.enabled": "false"}},
        )
        self.job(f"{admin_path('upkeep.kept')}/vacuum", status="failed")
        self.fingerprint = self.job(f"{admin_path('sales.orders')}/fingerprint")["result"]
        self.comparison = {
            "source": identifier("linked.folder"),
            "target": identifier("imported.of-delta"),
            "key": ["id"],
            "range": {"column": "id", "min": 2},
        }
        self.facts["finished-job"] = job = self.job(f"{WAREHOUSE}/comparisons", self.comparison)["id"]
        self.watch(f"{WAREHOUSE}/comparisons/{job}")

        settings = {"namespace": ["upkeep"], "optimize": {}, "vacuum": {"retention-seconds": 2 * DAY}}
        made = self.change("POST", f"{WAREHOUSE}/schedules", {**settings, "every-seconds": 1})
        route = f"{WAREHOUSE}/schedules/{made['id']}"
        wait_until(lambda: self.server.call("GET", route)["last-run"], "the schedule's first run")
        self.change("PUT", route, {**settings, "every-seconds": DAY})
        self.facts["scheduled"] = {
            route: {"tables-done": 1, "failures": [{"code": "gc-disabled"}], "error": None},
            f"{WAREHOUSE}/imports/links": {"action": "refresh", "status": "succeeded"},
        }
        self.watch(route)

    def dropped_tables(self) -> None:
        for name, purge in (("dropped", "false"), ("doomed", "true"), ("purged", "true")):
            self.post_unnoted(f"sales.{name}", ROWS, COLUMNS)
            self.server.conversion(f"sales.{name}")
            self.change("DELETE", f"{V1}/{table_path(f'sales.{name}')}?purgeRequested={purge}")
        listed = self.server.call("GET", f"{WAREHOUSE}/dropped-tables")["dropped-tables"]
        self.facts["dropped"] = {table["name"]: {**table, "rows": ROWS} for table in listed}
        self.watch(f"{WAREHOUSE}/dropped-tables")

    def waiting_jobs(self) -> None:
        queue = self.queue
        for name in ("optimized", "vacuumed"):
            self.post_unnoted(f"queued.{name}", ROWS[:1], COLUMNS)
            self.post_unnoted(f"queued.{name}", ROWS[1:])
        queue(f"{admin_path('queued.optimized')}/optimize", {"rewrite-all": True}, {"after": {"data-files": 1}})
        queue(f"{admin_path('queued.vacuumed')}/vacuum", {"retention-seconds": 3 * DAY}, {"retention-seconds": 3 * DAY})
        queue(f"{WAREHOUSE}/conversions", {"namespace": ["imported"]}, {"succeeded": 3, "failed": 0})
        queue(f"{WAREHOUSE}/conversions", {"namespace": ["linked"], "table": "folder"}, {"succeeded": 1, "failed": 0})
        as_analyst = {"Authorization": f"Bearer {self.facts['analyst']['tokens']['lasting']}"}
        queue(f"{admin_path('sales.orders')}/fingerprint", None, {"hash": self.fingerprint["hash"]}, headers=as_analyst)
        unchanged = {"verdict": "no-new-data", "previous": {"id": self.facts["finished-job"], "verdict": "fail-count"}}
        queue(f"{WAREHOUSE}/comparisons", {**self.comparison, "only-if-changed": True}, unchanged)

        self.change("POST", f"{WAREHOUSE}/imports", {"name": "later", "connection": "disk"})
        review = self.change("POST", f"{WAREHOUSE}/imports/later/review", {"tables": [{"folder": "folder"}]})
        run = {"review-id": review["review-id"], "namespace": ["queued"]}
        queue(f"{WAREHOUSE}/imports/later/run", run, {"tables": [{"status": "copied"}]})
        self.facts["rows-after-jobs"] |= dict.fromkeys(("queued.optimized", "queued.vacuumed", "queued.folder"), ROWS)

        cancelled = self.change("POST", f"{admin_path('upkeep.tidy')}/fingerprint")["id"]
        self.change("DELETE", f"{ADMIN}/jobs/{cancelled}")
        self.change("DELETE", f"{WAREHOUSE}/dropped-tables/{self.facts['dropped']['purged']['id']}")
