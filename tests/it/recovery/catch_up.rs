//! A catalog is restored while its storage stays as it is, and `sandur recover` catches it up.

use super::*;

const VIEWS: &str = "/v1/default/namespaces/ns/views";

/// Runs `statement` for each of Postgres's tables, whose name is `%1$I`.
fn for_each_table(statement: &str) -> String {
    format!(
        "DO $$ DECLARE t text; BEGIN FOR t IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP \
         EXECUTE format('{statement}', t); END LOOP; END $$"
    )
}

async fn back_up(site: &Site) {
    if site.database_url.is_none() {
        exits_with(0, command(site, "backup").args(["backup", "--no-tables"]));
        return;
    }
    // A server does this once a minute.
    let now = chrono::Utc::now().timestamp_millis();
    let served = format!(
        "INSERT INTO settings VALUES ('served-at', '{now}') ON CONFLICT (name) DO UPDATE SET value = '{now}'"
    );
    let copy = for_each_table("CREATE TABLE backup.%1$I AS TABLE public.%1$I");
    run_sql(site, &format!("{served}; CREATE SCHEMA backup; {copy}")).await;
}

async fn restore(server: Server) -> Arc<Site> {
    let site = stop(server);
    if site.database_url.is_none() {
        for file in ["data/catalog.db-wal", "data/catalog.db-shm"] {
            let _ = std::fs::remove_file(site.path(file));
        }
        std::fs::copy(site.path("backup/catalog.db"), site.path("data/catalog.db")).unwrap();
    } else {
        let empty = for_each_table("DELETE FROM public.%1$I");
        let fill =
            for_each_table("INSERT INTO public.%1$I OVERRIDING SYSTEM VALUE SELECT * FROM backup.%1$I");
        run_sql(&site, &format!("SET session_replication_role = replica; {empty}; {fill}")).await;
    }
    site
}

/// `flags` are as a report prints them.
#[track_caller]
fn recover(site: &Site, status: i32, flags: &str) -> String {
    exits_with(status, command(site, "recover").args(flags.split_whitespace()))
}

/// Asserts the label of the one finding about `subject`, and that it gives `cause`. Returns its choices.
#[track_caller]
fn finding(report: &str, label: &str, subject: &str, cause: &str) -> Vec<String> {
    let heading = format!("{label:<10} {subject}");
    let mut lines = report.lines().skip_while(|line| *line != heading).skip(1);
    assert!(lines.next().is_some_and(|details| details.contains(cause)), "{heading}: {cause}\n{report}");
    let inside = lines.take_while(|line| line.starts_with(' '));
    inside.filter(|line| line.starts_with("    --")).map(|line| line.trim().to_owned()).collect()
}

async fn file_of(client: &Client, route: &str) -> String {
    text(&client.get(route).await.ok()["metadata-location"])
}

async fn folder_of(client: &Client, table: &str) -> String {
    text(&client.metadata(&route(table)).await["location"])
}

async fn commit_times(client: &Client, route: &str, times: usize) {
    for _ in 0..times {
        client.post(route, set_property("k", &uuid::Uuid::new_v4().to_string())).await.ok();
    }
}

async fn create_view(client: &Client, name: &str) -> String {
    let version = json!({
        "version-id": 1, "schema-id": 0, "timestamp-ms": 1000, "summary": {}, "default-namespace": ["ns"],
        "representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}],
    });
    client.post(VIEWS, json!({"name": name, "schema": schema(), "view-version": version})).await.ok();
    format!("{VIEWS}/{name}")
}

/// Leaves a file beside `file` with the same parent, as a commit does that a crash cuts short.
fn plant_sibling(file: &str) -> String {
    let (folder, name) = file.rsplit_once('/').unwrap();
    let sibling = format!("{folder}/{}-{}.metadata.json", &name[..5], uuid::Uuid::new_v4());
    std::fs::copy(local(&json!(file)), local(&json!(sibling))).unwrap();
    sibling
}

#[tokio::test]
async fn one_line_of_newer_commits_is_taken_without_a_question() {
    let server = Server::with_namespace().await;
    for table in ["appended", "busy", "crashed", "idle"] {
        post_row(&server, table, "").await;
    }
    post_row(&server, "delta", "format=delta").await;
    server.post(&route("appended"), set_property("sandur.protected", "true")).await.ok();
    server.post(&route("busy"), set_property("write.metadata.previous-versions-max", "2")).await.ok();
    let view = create_view(&server, "v").await;
    let deleted_since = file_of(&server, &route("busy")).await;
    back_up(&server.site).await;

    for table in ["appended", "appended", "busy", "crashed", "delta"] {
        post_row(&server, table, "").await;
    }
    commit_times(&server, &route("busy"), 6).await;
    assert!(!local(&json!(deleted_since)).exists());
    plant_sibling(&file_of(&server, &route("crashed")).await);
    commit_times(&server, &route("crashed"), 12).await;
    commit_times(&server, &view, 2).await;
    let routes = [route("appended"), route("busy"), route("crashed"), route("idle"), view];
    let mut newest = Vec::new();
    for route in &routes {
        newest.push(file_of(&server, route).await);
    }
    let site = restore(server).await;

    let files = files_in(&site.path("data/warehouse"));
    assert!(recover(&site, 0, "--dry-run").contains("0 left, 4 to change, 0 failed, 0 to decide"));
    let report = recover(&site, 0, "");
    assert!(report.contains("6 tables and views: 0 left, 4 changed"), "{report}");
    finding(&report, "changed", "default/ns.appended", &newest[0]);
    assert!(recover(&site, 0, "").contains("0 left, 0 changed"));
    assert!(files_in(&site.path("data/warehouse")) == files);

    let server = site.start(&[]).await;
    for (route, file) in routes.iter().zip(&newest) {
        assert_eq!(file_of(&server, route).await, *file);
    }
    for (table, rows) in [("appended", 3), ("busy", 2), ("crashed", 2), ("delta", 2), ("idle", 1)] {
        assert_eq!(rows_in(&server, table).await, rows, "{table}");
    }
    let vacuum = format!("{W}/namespaces/ns/tables/appended/vacuum?wait=true");
    assert_eq!(server.post(&vacuum, json!({})).await.ok()["status"], "succeeded");
    refuses(2, &mut command(&site, "recover"), "Stop every server");
}

#[tokio::test]
async fn an_earlier_file_that_was_taken_stays_and_protection_follows_storage() {
    let server = Server::with_namespace().await;
    let protect = |value: &str| set_property("sandur.protected", value);
    for (table, query) in [("delta", "format=delta"), ("dropped", ""), ("taken", "")] {
        post_row(&server, table, query).await;
    }
    server.post(&route("dropped"), protect("true")).await.ok();
    back_up(&server.site).await;

    server.post(&route("delta"), protect("true")).await.ok();
    server.post(&route("dropped"), protect("false")).await.ok();
    server.delete(&route("dropped")).await.ok();
    post_row(&server, "taken", "").await;
    let earlier = file_of(&server, &route("taken")).await;
    post_row(&server, "taken", "").await;
    let site = restore(server).await;

    let report = recover(&site, 1, &format!("--take {earlier}"));
    finding(&report, "changed", "default/ns.delta", "Protected");
    let choices = finding(&report, "to decide", "default/ns.dropped", "dropped");
    let report = recover(&site, 1, choices.iter().find(|flag| flag.starts_with("--drop")).unwrap());
    finding(&report, "changed", "default/ns.dropped", "Dropped");
    finding(&report, "to decide", "default/ns.taken", "earlier run");
    let server = site.start(&[]).await;
    assert_eq!(rows_in(&server, "taken").await, 2);
    server.delete(&route("delta")).await.fails(400, "protected");
}

#[tokio::test]
async fn doubtful_commits_are_asked_about_and_taken_only_on_an_answer() {
    let server = Server::with_namespace().await;
    let lake = server.connect_folder("lake").await;
    for table in ["damaged", "forked", "moved", "put_back", "torn"] {
        post_row(&server, table, "").await;
    }
    let earlier = file_of(&server, &route("put_back")).await;
    post_row(&server, "put_back", "").await;
    let undone = file_of(&server, &route("put_back")).await;
    let register = json!({"name": "put_back", "metadata-location": earlier, "overwrite": true});
    server.post(&format!("{V1}/namespaces/ns/register"), register).await.ok();
    back_up(&server.site).await;

    for (table, place) in [("moved", "first"), ("moved", "second")] {
        let change = json!([{"action": "set-location", "location": format!("{lake}/{place}")}]);
        server.post(&route(table), updates(change)).await.ok();
        post_row(&server, table, "").await;
    }
    let moved = file_of(&server, &route("moved")).await;
    for table in ["damaged", "forked", "torn"] {
        post_row(&server, table, "").await;
    }
    let forked = file_of(&server, &route("forked")).await;
    let sibling = plant_sibling(&forked);
    let whole = file_of(&server, &route("torn")).await;
    post_row(&server, "torn", "").await;
    let torn = server.metadata(&route("torn")).await;
    std::fs::remove_file(local(&torn["snapshots"].as_array().unwrap().last().unwrap()["manifest-list"]))
        .unwrap();
    let damaged = file_of(&server, &route("damaged")).await;
    std::fs::write(local(&json!(damaged)), "{").unwrap();
    let left = [folder_of(&server, "put_back").await, folder_of(&server, "damaged").await];
    let site = restore(server).await;

    let report = recover(&site, 1, "");
    assert!(report.contains("0 changed, 0 failed, 5 to decide"), "{report}");
    let choices =
        |table: &str, cause: &str| finding(&report, "to decide", &format!("default/ns.{table}"), cause);
    let take = |file: &str| format!("--take {file}");
    let answers = [
        (choices("forked", "forked"), take(&forked)),
        (choices("moved", &format!("asks for {lake}/second")), take(&moved)),
        (choices("torn", "lacks files"), take(&whole)),
        (choices("put_back", "before the backup"), format!("--leave {}", left[0])),
        (choices("damaged", &damaged), format!("--leave {}", left[1])),
    ];
    assert!(answers.iter().all(|(choices, answer)| choices.contains(answer)), "{report}");
    assert!(answers[0].0.contains(&take(&sibling)) && answers[3].0.contains(&take(&undone)), "{report}");
    let older = recover(&site, 1, "--dry-run --backed-up-at 2001-01-01T00:00:00Z");
    finding(&older, "to change", "default/ns.put_back", &undone);
    let stray = format!("{lake}/none/metadata/00001-a.metadata.json");
    finding(&recover(&site, 1, &take(&stray)), "failed", &stray, "no table or view");

    let flags = answers.map(|(_, answer)| answer).join(" ");
    assert!(recover(&site, 0, &flags).contains("3 changed"));
    assert!(recover(&site, 0, &flags).contains("0 changed"));
    let server = site.start(&[]).await;
    assert_eq!(file_of(&server, &route("forked")).await, forked);
    for (table, rows) in [("damaged", 1), ("forked", 2), ("moved", 3), ("put_back", 1), ("torn", 2)] {
        assert_eq!(rows_in(&server, table).await, rows, "{table}");
    }
}

/// Returns the tables' new files.
async fn commit_together<const N: usize>(client: &Client, tables: [&str; N]) -> Vec<String> {
    let changes = tables.map(|table| {
        let mut change = set_property("k", &uuid::Uuid::new_v4().to_string());
        change["identifier"] = json!({"namespace": ["ns"], "name": table});
        change
    });
    let transaction = json!({"table-changes": changes.as_slice()});
    client.post(&format!("{V1}/transactions/commit"), transaction).await.status_is(204);
    let mut files = Vec::new();
    for table in tables {
        files.push(file_of(client, &route(table)).await);
    }
    files
}

#[tokio::test]
async fn a_transaction_is_taken_whole_or_asked_about() {
    let server = Server::with_namespace().await;
    for table in ["whole1", "whole2", "cut", "unwritten", "idle", "busy", "tied", "forked"] {
        server.create_table(table).await;
    }
    back_up(&server.site).await;

    let whole = commit_together(&server, ["whole1", "whole2"]).await;
    // A crash came before the second file was written.
    commit_times(&server, &route("cut"), 1).await;
    let acknowledged = file_of(&server, &route("cut")).await;
    let cut = commit_together(&server, ["cut", "unwritten"]).await;
    std::fs::remove_file(local(&json!(cut[1]))).unwrap();
    // A later commit proves that this one was made.
    let proven = commit_together(&server, ["idle", "busy"]).await;
    commit_times(&server, &route("busy"), 1).await;
    // Both files were written, but one table may have gone on without its own.
    let tied = commit_together(&server, ["tied", "forked"]).await;
    let sibling = plant_sibling(&tied[1]);
    let site = restore(server).await;

    let report = recover(&site, 1, "");
    assert!(report.contains("4 changed, 0 failed, 3 to decide"), "{report}");
    for (table, file) in [("whole1", &whole[0]), ("whole2", &whole[1]), ("idle", &proven[0])] {
        finding(&report, "changed", &format!("default/ns.{table}"), file);
    }
    let choices = finding(&report, "to decide", "default/ns.cut", "2 tables, of which only 1");
    assert_eq!(choices[..2], [format!("--take {}", cut[0]), format!("--take {acknowledged}")]);
    let without = recover(&site, 1, &format!("--dry-run --take {sibling}"));
    finding(&without, "to decide", "default/ns.tied", "transaction");

    let report = recover(&site, 0, &format!("--take {acknowledged} --take {}", tied[1]));
    finding(&report, "changed", "default/ns.tied", &tied[0]);
    let server = site.start(&[]).await;
    for (table, file) in [("cut", &acknowledged), ("tied", &tied[0]), ("forked", &tied[1])] {
        assert_eq!(file_of(&server, &route(table)).await, *file);
    }
}

#[tokio::test]
async fn tables_that_were_made_dropped_restored_or_adopted_since_are_asked_about() {
    let server = Site::new().await.start(&["--undrop-seconds", "3600"]).await;
    server.create_namespace(&["ns"]).await;
    let dropped_tables = format!("{W}/dropped-tables");
    let id_of = |folder: &str| folder.rsplit('/').next().unwrap().to_owned();
    for table in ["back", "gone", "purged", "replaced"] {
        post_row(&server, table, "").await;
    }
    post_row(&server, "adopted", "format=delta").await;
    let back = folder_of(&server, "back").await;
    let purged = folder_of(&server, "purged").await;
    let replaced = folder_of(&server, "replaced").await;
    for table in ["back", "gone"] {
        server.delete(&route(table)).await.ok();
    }
    back_up(&server.site).await;

    server.post(&format!("{dropped_tables}/{}/restore", id_of(&back)), json!({})).await.ok();
    server.delete(&format!("{}?purgeRequested=true", route("purged"))).await.ok();
    server.delete(&format!("{dropped_tables}/{}", id_of(&purged))).await.ok();
    server.delete(&route("replaced")).await.ok();
    let adopt = format!("{W}/namespaces/ns/tables/adopted/adopt?wait=true");
    assert_eq!(server.post(&adopt, json!({})).await.ok()["status"], "succeeded");
    for table in ["adopted", "back", "passing", "replaced", "replaced", "replaced"] {
        post_row(&server, table, "").await;
    }
    post_row(&server, "delta", "format=delta").await;
    let view = create_view(&server, "v").await;
    let view_folder = text(&server.metadata(&view).await["location"]);
    let delta = folder_of(&server, "delta").await;
    let passing = folder_of(&server, "passing").await;
    let successor = folder_of(&server, "replaced").await;
    server.delete(&route("passing")).await.ok();
    eventually("the purge has run", async || !local(&json!(purged)).exists()).await;
    let site = restore(server).await;

    let report = recover(&site, 1, "");
    assert!(report.contains("1 left, 0 changed, 0 failed, 7 to decide"), "{report}");
    finding(&report, "left", &passing, "dropped since");
    let first_choice = |subject: &str, cause: &str| finding(&report, "to decide", subject, cause).remove(0);
    let add_as = |name: &str, folder: &str| {
        let offered = first_choice(folder, "the catalog doesn't have");
        assert!(offered.starts_with("--add default/recovered."), "{offered}");
        format!("--add {name}={}", offered.split_once('=').unwrap().1)
    };
    let drop_replaced = format!("--drop {}", id_of(&replaced));
    let drop_purged = format!("--drop {}", id_of(&purged));
    // The purge removes the note of the drop last, so the cause may be either.
    assert!(finding(&report, "to decide", "default/ns.purged", "").contains(&drop_purged));
    assert!(finding(&report, "to decide", "default/ns.replaced", "was dropped").contains(&drop_replaced));
    let add_successor = add_as("default/ns.replaced", &successor);
    finding(&recover(&site, 1, &add_successor), "failed", "default/ns.replaced", &drop_replaced);

    let flags = [
        first_choice("default/ns.adopted", "adopted"),
        first_choice(&back, "ns.back was dropped"),
        add_as("ns.delta", &delta),
        add_as("new.inner.v", &view_folder),
        add_successor,
        drop_purged,
        drop_replaced,
    ]
    .join(" ");
    assert!(recover(&site, 0, &format!("{flags} --dry-run")).contains("8 to change"));
    assert!(recover(&site, 0, &flags).contains("8 changed"));
    assert!(recover(&site, 0, &flags).contains("0 changed"));
    assert!(recover(&site, 0, "").contains("0 changed"));

    let server = site.start(&[]).await;
    assert_eq!(server.table_names("ns").await, ["adopted", "back", "delta", "replaced"]);
    server.get(&format!("{V1}/namespaces/new%1Finner/views/v")).await.ok();
    for (table, rows) in [("adopted", 3), ("back", 3), ("delta", 2), ("replaced", 4)] {
        post_row(&server, table, "").await;
        assert_eq!(rows_in(&server, table).await, rows, "{table}");
    }
    assert!(local(&json!(replaced)).exists());
}
