//! `sandur backup`, `sandur recover` and `sandur rotate-key`. `test_upgrade.py` runs the manual's commands for them.

mod backup;
mod catch_up;
mod rotate_key;

use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use crate::support::*;

/// `sandur NAME` on the site's catalog.
fn command(site: &Site, name: &str) -> Command {
    let mut command = site.binary();
    command.args([name, "--data-dir", "data"]);
    command.envs(site.database_url.iter().map(|url| ("SANDUR_DATABASE_URL", url)));
    command
}

/// What it printed.
#[track_caller]
fn exits_with(status: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{printed}");
    printed
}

#[track_caller]
fn refuses(status: i32, command: &mut Command, cause: &str) {
    let printed = exits_with(status, command);
    assert!(printed.contains(cause) && printed.lines().count() == 1, "{cause}: {printed}");
}

async fn connect_to_database(site: &Site) -> AnyConnection {
    sqlx::any::install_default_drivers();
    let embedded = format!("sqlite://{}", site.path("data/catalog.db").display());
    AnyConnection::connect(site.database_url.as_ref().unwrap_or(&embedded)).await.unwrap()
}

pub async fn run_sql(site: &Site, statements: &str) {
    let mut database = connect_to_database(site).await;
    database.execute(AssertSqlSafe(statements.to_owned())).await.unwrap();
    database.close().await.unwrap();
}

/// Kills the server.
fn stop(server: Server) -> Arc<Site> {
    server.site.clone()
}

fn route(table: &str) -> String {
    format!("{V1}/namespaces/ns/tables/{table}")
}

async fn post_row(client: &Client, table: &str, query: &str) {
    client.post(&format!("{W}/namespaces/ns/tables/{table}/rows?{query}"), json!({"id": 1})).await.ok();
}

/// Counts only those whose data file is there.
async fn rows_in(client: &Client, table: &str) -> u64 {
    let plan = client.post(&format!("{}/plan", route(table)), json!({})).await.ok();
    let files = plan["file-scan-tasks"].as_array().unwrap().iter().map(|task| &task["data-file"]);
    let present = files.filter(|file| local(&file["file-path"]).exists());
    present.map(|file| file["record-count"].as_u64().unwrap()).sum()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
