//! Starting and stopping: what is printed, and what stops a start.

use std::process::Command;

use serde_json::json;

use crate::support::*;

#[track_caller]
fn refuses_to_start(command: &mut Command, cause: &str) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), errors.lines().count()), (Some(1), 1), "{errors}");
    assert!(errors.contains(cause), "{errors}");
    errors
}

#[tokio::test]
async fn a_start_that_cannot_work_stops_with_one_line_that_names_the_cause() {
    let site = Site::new().await;
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    refuses_to_start(site.serve().args(["--listen", &address]), &format!("Cannot listen on {address}"));
    refuses_to_start(site.serve().args(["--mount", "lake=nowhere"]), "--mount lake: Cannot open nowhere");
    refuses_to_start(site.serve().args(["--log", "warning"]), r#"--log: "warning" is not a level"#);
    refuses_to_start(site.serve().env("SANDUR_LOG", ""), r#"--log: "" is not a level"#);
    refuses_to_start(site.serve().args(["--mount", "lake"]), "NAME=LOCATION");
    refuses_to_start(site.serve().args(["--mount", "all=."]), "would expose");
    refuses_to_start(site.serve().args(["--database-url", "mysql://x"]), "postgres://");
    refuses_to_start(site.serve().env("SANDUR_SECRET_KEY", "short"), "32 bytes");

    drop(busy);
    let url = format!("postgres://user:hunter2@{address}/db");
    let error = refuses_to_start(
        site.serve().args(["--database-url", &url]),
        "Cannot reach the database at 127.0.0.1",
    );
    assert!(!error.contains("hunter2"));
}

#[tokio::test]
async fn a_tilde_that_the_shell_left_is_the_home_folder() {
    let site = Site::new().await;
    std::fs::create_dir_all(site.path("home/lake")).unwrap();
    let flags = ["--mount", "lake=~/lake", "--warehouse=~/tables"];
    let server = site.start_with(site.serve().env("HOME", site.path("home")).args(flags)).await;
    server.get(&format!("{V1}/namespaces/lake")).await.ok();
    assert!(site.path("home/tables").is_dir());
}

#[tokio::test]
async fn another_secret_key_is_refused() {
    let site = Site::new().await;
    drop(site.start(&[]).await);
    refuses_to_start(
        site.serve().env("SANDUR_SECRET_KEY", format!("{}=", "A".repeat(43))),
        "SANDUR_SECRET_KEY",
    );
}

#[tokio::test]
async fn a_missing_secret_key_is_not_replaced() {
    let site = Site::new().await;
    drop(site.start(&[]).await);
    let key = site.path("data/secret.key");
    std::fs::remove_file(&key).unwrap();
    refuses_to_start(&mut site.serve(), "Put that file back");
    assert!(!key.exists());
}

#[tokio::test]
async fn a_data_folder_at_another_path_says_where_its_warehouse_is() {
    let site = Site::new().await;
    for _ in 0..2 {
        assert!(!site.start(&[]).await.log().contains("The default warehouse"));
    }
    let old = site.path("data/warehouse");
    std::fs::create_dir(site.path("moved")).unwrap();
    std::fs::rename(site.path("data"), site.path("moved/data")).unwrap();
    let log = || site.spawn(site.serve().current_dir(site.path("moved"))).log();
    assert!(log().contains(&format!("{}, which doesn't exist", old.display())));
    std::fs::create_dir_all(&old).unwrap();
    assert!(log().contains(&format!(
        "{}, not in {}",
        old.display(),
        site.path("moved/data/warehouse").display()
    )));
}

#[tokio::test]
async fn a_database_from_a_newer_release_is_refused() {
    use sqlx::{Connection, Executor};
    let site = Site::new().await;
    drop(site.start(&[]).await);
    sqlx::any::install_default_drivers();
    let embedded = format!("sqlite://{}", site.path("data/catalog.db").display());
    let mut db = sqlx::AnyConnection::connect(site.database_url.as_ref().unwrap_or(&embedded)).await.unwrap();
    db.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1").await.unwrap();
    db.close().await.unwrap();
    refuses_to_start(&mut site.serve(), "newer Sandur");
}

#[tokio::test]
async fn a_secret_that_was_made_up_is_shown_once_works_and_is_never_logged() {
    let site = Site::new().await;
    let first = site.spawn(site.serve().env_remove("SANDUR_ADMIN_SECRET"));
    let secret = first.greeting.split("has the secret ").nth(1).unwrap().lines().next().unwrap().to_owned();
    first.signed_in("admin", &secret).await.get("/v1/config").await.ok();
    assert!(!first.log().contains(&secret));
    drop(first);

    let second = site.spawn(site.serve().env_remove("SANDUR_ADMIN_SECRET"));
    assert!(!second.greeting.contains(&secret));
    second.signed_in("admin", &secret).await.get("/v1/config").await.ok();
}

#[tokio::test]
async fn probes_need_no_token_every_answer_has_a_request_id_and_sigterm_stops_cleanly() {
    let mut server = Server::start().await;
    let anonymous = server.anonymous();
    anonymous.get("/health").await.ok();
    anonymous.get("/ready").await.ok();
    assert_eq!(anonymous.get("/nowhere").await.header("x-request-id").len(), 36);
    let refused = anonymous.with_header("x-request-id", "mine-1").get("/v1/config").await;
    assert_eq!((refused.status, refused.header("x-request-id")), (401, "mine-1"));

    assert!(server.terminate().success());
    let lines: Vec<serde_json::Value> =
        server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["span"]["id"] == "mine-1"));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[tokio::test]
async fn without_sign_in_only_requests_meant_for_this_machine_are_served() {
    let site = Site::new().await;
    let server = site.spawn(site.serve().arg("--no-auth"));
    server.create_namespace(&["ns"]).await;
    for (name, value) in [("host", "rebound.example"), ("origin", "https://page.example"), ("origin", "null")]
    {
        let create = json!({"namespace": ["other"]});
        server.with_header(name, value).post(&format!("{V1}/namespaces"), create).await.fails(403, "foreign");
    }
}

#[tokio::test]
async fn tables_stay_where_they_are_when_the_warehouse_moves() {
    let server = Server::with_namespace().await;
    let old = server.create_table("old").await;
    let server = server.kill_and_restart(&["--warehouse", "elsewhere"]).await;
    let new = server.create_table("new").await;
    server.post(&old, set_property("k", "v")).await.ok();
    assert!(local(&server.metadata(&old).await["location"]).starts_with(server.site.path("data/warehouse")));
    assert!(local(&server.metadata(&new).await["location"]).starts_with(server.site.path("elsewhere")));
}
