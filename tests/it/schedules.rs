//! Optimize and vacuum on a schedule.

use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use crate::access::{grant, new_client};
use crate::support::*;

const SCHEDULES: &str = "/admin/v1/warehouses/default/schedules";

/// Returns the schedule's route.
async fn schedule(client: &Client, settings: Value) -> String {
    format!("{SCHEDULES}/{}", client.post(SCHEDULES, settings).await.ok()["id"].as_str().unwrap())
}

async fn last_run_with(client: &Client, route: &str, status: &str) -> Value {
    let last_run = async || client.get(route).await.ok()["last-run"].clone();
    eventually("the schedule ran", async || last_run().await["status"] == status).await;
    last_run().await
}

async fn three_small_files(client: &Client, namespace: &str, table: &str, query: &str) {
    for id in 0..3 {
        client
            .post(&format!("{W}/namespaces/{namespace}/tables/{table}/rows?{query}"), json!({"id": id}))
            .await
            .ok();
    }
}

/// Of the current snapshot: its data files and rows.
async fn totals(client: &Client, namespace: &str, table: &str) -> Value {
    let metadata = client.metadata(&format!("{V1}/namespaces/{namespace}/tables/{table}")).await;
    let mut snapshots = metadata["snapshots"].as_array().unwrap().iter();
    let summary =
        &snapshots.find(|it| it["snapshot-id"] == metadata["current-snapshot-id"]).unwrap()["summary"];
    json!([summary["total-data-files"], summary["total-records"]])
}

#[tokio::test]
async fn a_namespace_is_tidied_but_not_its_neighbour_nor_its_shortcuts_unless_asked() {
    let server = Server::with_namespace().await;
    server.create_namespace(&["ns", "below"]).await;
    server.create_namespace(&["ns2"]).await;
    let linked = format!("format=delta&location={}/linked", server.connect_folder("lake").await);
    let tables = [
        ("ns", "iceberg", ""),
        ("ns%1Fbelow", "delta", "format=delta"),
        ("ns", "linked", &linked),
        ("ns2", "t", ""),
    ];
    for (namespace, table, query) in tables {
        three_small_files(&server, namespace, table, query).await;
    }

    let mut settings = json!({"namespace": ["ns"], "every-seconds": 1, "optimize": {}, "vacuum": {}});
    let route = schedule(&server, settings.clone()).await;
    let run = last_run_with(&server, &route, "succeeded").await;
    assert_eq!((&run["tables-done"], &run["tables-skipped"]), (&json!(2), &json!(1)), "{run}");
    for ((namespace, table, _), files) in tables.into_iter().zip(["1", "1", "3", "3"]) {
        assert_eq!(totals(&server, namespace, table).await, json!([files, "3"]), "{table}");
    }

    settings["include-shortcuts"] = json!(true);
    server.put(&route, settings).await.ok();
    eventually("the shortcut is compacted", async || {
        totals(&server, "ns", "linked").await == json!(["1", "3"])
    })
    .await;

    server.delete(&route).await.status_is(204);
    server.get(&route).await.fails(404, "Schedule does not exist");
}

#[tokio::test]
async fn a_warehouse_is_tidied_in_every_namespace_but_not_where_another_system_keeps_a_table() {
    let server = Server::with_namespace().await;
    server.create_namespace(&["ns", "below"]).await;
    server.create_namespace(&["other"]).await;
    let tables = [
        ("ns", "iceberg", "", "1"),
        ("ns%1Fbelow", "delta", "format=delta", "1"),
        ("other", "folder", "layout=folder", "3"),
        ("other", "t", "", "1"),
    ];
    for (namespace, table, query, _) in tables {
        three_small_files(&server, namespace, table, query).await;
    }
    let route = schedule(&server, json!({"every-seconds": 1, "optimize": {}})).await;
    let run = last_run_with(&server, &route, "succeeded").await;
    assert_eq!((&run["tables-done"], &run["tables-skipped"]), (&json!(3), &json!(1)), "{run}");
    for (namespace, table, _, files) in tables {
        assert_eq!(totals(&server, namespace, table).await, json!([files, "3"]), "{table}");
    }
}

#[tokio::test]
async fn cancelling_a_round_cancels_its_tables_job_and_starts_no_other() {
    let server = Server::with_namespace().await;
    for table in ["a", "b"] {
        three_small_files(&server, "ns", table, "").await;
    }
    sqlx::any::install_default_drivers();
    let embedded = format!("sqlite://{}", server.site.path("data/catalog.db").display());
    let connect = async || {
        AnyConnection::connect(server.site.database_url.as_ref().unwrap_or(&embedded)).await.unwrap()
    };
    let unfinished = async |kind: &str| {
        let query = format!("SELECT id FROM jobs WHERE kind = '{kind}' AND finished_at IS NULL");
        let id = sqlx::query_scalar::<_, String>(AssertSqlSafe(query));
        id.fetch_optional(&mut connect().await).await.unwrap().map(|id| format!("/admin/v1/jobs/{id}"))
    };
    // As if another replica read `a` for ever, which makes its vacuum wait.
    let folder = local(&server.metadata(&format!("{V1}/namespaces/ns/tables/a")).await["location"]);
    let reader = format!(
        "INSERT INTO jobs (id, kind, arguments, created_by, status, available_at, created_at) \
         VALUES ('{}', 'fingerprint', '{:?}', 'other', 'running', {}, 0)",
        uuid::Uuid::new_v4(),
        folder.file_name().unwrap(),
        i64::MAX
    );
    connect().await.execute(AssertSqlSafe(reader)).await.unwrap();

    let settings = json!({"namespace": ["ns"], "every-seconds": 1, "vacuum": {}, "optimize": {}});
    let route = schedule(&server, settings).await;
    eventually("a vacuum waits", async || unfinished("vacuum").await.is_some()).await;
    let (round, vacuum) = (unfinished("upkeep").await.unwrap(), unfinished("vacuum").await.unwrap());
    assert_eq!(server.delete(&format!("{round}?wait=true")).await.ok()["status"], "cancelled");
    assert_eq!(server.get(&vacuum).await.ok()["status"], "cancelled");
    assert_eq!(last_run_with(&server, &route, "cancelled").await["tables-done"], 0);
    for table in ["a", "b"] {
        assert_eq!(totals(&server, "ns", table).await, json!(["3", "3"]), "{table}");
    }
}

#[tokio::test]
async fn more_schedules_than_job_slots_all_finish() {
    let server = Server::with_namespace().await;
    let mut routes = Vec::new();
    for table in ["a", "b", "c", "d", "e", "f"] {
        server.create_table(table).await;
    }
    for table in ["a", "b", "c", "d", "e", "f"] {
        let settings = json!({"namespace": ["ns"], "table": table, "every-seconds": 1, "vacuum": {}});
        routes.push(schedule(&server, settings).await);
    }
    for route in routes {
        assert_eq!(last_run_with(&server, &route, "succeeded").await["tables-done"], 1);
    }
}

#[tokio::test]
async fn a_schedule_is_seen_by_those_who_manage_its_tables_and_stops_with_its_makers_grant() {
    let server = Server::with_namespace().await;
    server.create_table("t").await;
    let (owner, writer) = (new_client(&server, "owner").await, new_client(&server, "writer").await);
    grant(&server, "owner", "read", json!({})).await;
    let managing = grant(&server, "owner", "manage", json!({"namespace": ["ns"]})).await;
    grant(&server, "writer", "write", json!({})).await;

    let settings = json!({"namespace": ["ns"], "every-seconds": 1, "optimize": {}});
    writer.post(SCHEDULES, settings.clone()).await.fails(403, "`manage`");
    owner.post(SCHEDULES, json!({"every-seconds": 1, "optimize": {}})).await.fails(403, "`manage`");
    let route = schedule(&owner, settings).await;
    assert_eq!(owner.get(SCHEDULES).await.ok()["schedules"].as_array().unwrap().len(), 1);
    assert_eq!(writer.get(SCHEDULES).await.ok()["schedules"], json!([]));
    writer.get(&route).await.fails(404, "Schedule does not exist");

    last_run_with(&owner, &route, "succeeded").await;
    server.delete(&managing).await.status_is(204);
    let run = last_run_with(&server, &route, "failed").await;
    assert!(run["error"].as_str().unwrap().contains("owner has no `manage` grant"), "{run}");
}

#[tokio::test]
async fn settings_that_could_never_run_are_refused() {
    let server = Server::with_namespace().await;
    for (settings, status, cause) in [
        (json!({"every-seconds": 60}), 400, "`optimize`, `vacuum` or both"),
        (json!({"every-seconds": 0, "vacuum": {}}), 400, "at least 1"),
        (json!({"every-seconds": 60, "table": "t", "vacuum": {}}), 400, "needs its `namespace`"),
        (
            json!({"every-seconds": 60, "namespace": ["ns"], "table": "t", "vacuum": {}}),
            404,
            "does not exist",
        ),
        (json!({"every-seconds": 60, "vacuum": {"retention-seconds": 1}}), 400, "force"),
    ] {
        server.post(SCHEDULES, settings).await.fails(status, cause);
    }
    assert_eq!(server.get(SCHEDULES).await.ok()["schedules"], json!([]));
}
