//! Every way of reading a table gives the same rows, or the same refusal.

mod delta;
mod history;
mod iceberg;

use std::path::Path;

use serde_json::{Value, json};

use self::history::{Hazard, History};
use crate::support::*;

const SEEDS: u64 = 3;

/// Checks one table in `ns`, whose files lie in `folder`.
struct Case<'a> {
    server: &'a Server,
    name: &'a str,
    folder: &'a Path,
    import_options: Value,
}

impl Case<'_> {
    async fn changes(&self, namespace: &str) -> Answer {
        self.server.get(&format!("{W}/namespaces/{namespace}/tables/{}/changes", self.name)).await
    }

    async fn fingerprint(&self, namespace: &str) -> Value {
        let route = format!("{W}/namespaces/{namespace}/tables/{}/fingerprint?wait=true", self.name);
        self.server.post(&route, json!({})).await.ok()
    }

    async fn optimize(&self) -> Value {
        let route = format!("{W}/namespaces/ns/tables/{}/optimize?wait=true", self.name);
        self.server.post(&route, json!({"rewrite-all": true})).await.ok()
    }

    /// Imports a duplicate of the folder, since a managed table's own can't be a source.
    async fn import_into(&self, namespace: &str) -> Value {
        for (file, content) in files_in(self.folder) {
            let copy =
                self.server.site.path("files").join(self.name).join(file.strip_prefix(self.folder).unwrap());
            std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
            std::fs::write(copy, content).unwrap();
        }
        self.server
            .post(&format!("{W}/imports"), json!({"name": self.name, "connection": "files"}))
            .await
            .ok();
        let route = format!("{W}/imports/{}", self.name);
        let mut source = self.import_options.clone();
        source["folder"] = self.name.into();
        let tables = json!({"tables": [source]});
        let review = self.server.post(&format!("{route}/review"), tables).await.ok();
        let run = json!({"review-id": review["review-id"], "namespace": [namespace], "mode": "copy"});
        self.server.post(&format!("{route}/run?wait=true"), run).await.ok()
    }

    /// The rows that are left after all changes, by id.
    async fn replayed_rows(&self, namespace: &str) -> Vec<Value> {
        let answer = self.changes(namespace).await;
        assert_eq!(answer.status, 200, "{}: {}", self.name, answer.text());
        let mut rows = Vec::new();
        for line in answer.text().lines() {
            let mut row: Value = serde_json::from_str(line).unwrap();
            let change = row["_change_type"].take();
            row.as_object_mut().unwrap().retain(|column, _| !column.starts_with('_'));
            if change == "insert" {
                rows.push(row);
            } else {
                let deleted = rows.iter().position(|other| *other == row).unwrap();
                rows.remove(deleted);
            }
        }
        rows.sort_by_key(|row| row["id"].as_i64());
        rows
    }

    async fn get(&self, rest: &str) -> Answer {
        self.server.get(&format!("{W}/namespaces/ns/tables/{}/{rest}", self.name)).await
    }

    /// By id.
    async fn previewed_rows(&self) -> Vec<Value> {
        let preview = self.get("preview?limit=1000").await.ok();
        let names = preview["columns"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        let named =
            |row: &Value| names.clone().zip(row["values"].as_array().unwrap().clone()).collect::<Value>();
        let mut rows: Vec<Value> = preview["rows"].as_array().unwrap().iter().map(named).collect();
        rows.sort_by_key(|row| row["id"].as_i64());
        rows
    }

    async fn assert_rows(&self, rows: Vec<Value>) {
        let name = self.name;
        let columns = "id:long,label:string,day:date,part:long,rank:long";
        let route = format!("{W}/namespaces/posted/tables/{name}/rows?columns={columns}");
        self.server.post(&route, rows.clone().into()).await.ok();
        let hash = async |namespace| result_of(self.fingerprint(namespace).await)["hash"].take();
        let expected = hash("posted").await;
        assert!(expected.is_string());

        assert_eq!(self.replayed_rows("ns").await, rows, "the changes of {name}");
        assert_eq!(self.previewed_rows().await, rows, "the preview of {name}");
        assert_eq!(self.get("file-sizes").await.ok()["size"]["rows"], rows.len(), "the size of {name}");
        assert_eq!(hash("ns").await, expected, "the fingerprint of {name}");

        result_of(self.import_into("copies").await);
        assert_eq!(self.replayed_rows("copies").await, rows, "the copy of {name}");

        let report = result_of(self.optimize().await);
        assert_eq!(report["removed"]["files"], report["before"]["data-files"], "{name}: {report}");
        assert_eq!(hash("ns").await, expected, "{name} after optimize");
    }

    async fn assert_refused(&self, cause: &str) {
        self.changes("ns").await.fails(400, cause);
        self.get("preview?limit=1000").await.fails(400, cause);
        for job in [self.fingerprint("ns").await, self.import_into("copies").await, self.optimize().await] {
            let message = job["error"]["message"].as_str().unwrap_or_default();
            assert!(message.contains(cause), "{}: expected {cause:?} in {job}", self.name);
        }
    }
}

#[track_caller]
fn result_of(mut job: Value) -> Value {
    assert_eq!(job["status"], "succeeded", "{job}");
    job["result"].take()
}

async fn start() -> Server {
    let server = Server::with_namespace().await;
    server.create_namespace(&["posted"]).await;
    server.connect_folder("lake").await;
    server.connect_folder("files").await;
    server
}

#[tokio::test]
async fn import_optimize_changes_and_fingerprint_agree_on_a_delta_table() {
    let server = start().await;
    for seed in 0..SEEDS {
        for (hazard, refusal) in [
            (Hazard::None, None),
            (Hazard::LegacyCalendar, None),
            (Hazard::DefaultForOldRows, None),
            (Hazard::ComputedDefault, Some("lacks the column `rank`")),
        ] {
            let name = format!("{hazard:?}_{seed}").to_lowercase();
            let history = History::random(seed, hazard);
            let folder = server.site.path(&format!("lake/{name}"));
            delta::write(&folder, &history, if seed % 2 == 0 { "name" } else { "id" });
            let location = server.site.url(&format!("lake/{name}"));
            let link = json!([{"namespace": ["ns"], "name": name, "location": location}]);
            server.post(&format!("{W}/shortcuts"), link).await.ok();

            let case = Case { server: &server, name: &name, folder: &folder, import_options: json!({}) };
            match refusal {
                None => case.assert_rows(history.rows(true)).await,
                Some(cause) => case.assert_refused(cause).await,
            }
        }
    }
}

/// Iceberg has one calendar and its defaults are values, so nothing is refused.
#[tokio::test]
async fn import_optimize_changes_and_fingerprint_agree_on_an_iceberg_table() {
    let server = start().await;
    for seed in 0..SEEDS {
        for hazard in [Hazard::None, Hazard::LegacyCalendar, Hazard::DefaultForOldRows] {
            let name = format!("{hazard:?}_{seed}").to_lowercase();
            let history = History::random(seed, hazard);
            let folder = iceberg::write(&server, &name, &history).await;

            let import_options = json!({"moved": true});
            Case { server: &server, name: &name, folder: &folder, import_options }
                .assert_rows(history.rows(false))
                .await;
        }
    }
}
