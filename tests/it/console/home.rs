//! Home's remedies, and what the lists of activity, jobs and audit records say.

use super::*;
use crate::access::{grant, on_table};

const HOME: &str = "/console/";

#[tokio::test]
async fn a_stopped_mirror_is_retried_from_home_and_an_ended_one_is_not_started_again() {
    let server = Server::with_gateway(&[]).await;
    let stray = server.delta_in_lake("t").await.join("metadata/v9.metadata.json");
    server.put(&mirror_of("t"), json!({"poll-seconds": 86_400})).await.ok();
    std::fs::write(&stray, "{}").unwrap();
    assert!(server.put(&mirror_of("t"), json!({})).await.status >= 400);

    let mut reader = Browser::of_new_client(&server, "reader").await;
    grant(&server, "reader", "read", on_table("t")).await;
    let page = reader.page(HOME, 200).await;
    assert!(page.contains("Mirror stopped") && !page.contains("remedies"), "{page}");

    let mut admin = Browser::of_admin(&server).await;
    let remedy = "warehouses/default/namespaces/ns/tables/t/remedies/retry-mirror?from=";
    assert_holds(&admin.page(HOME, 200).await, &["mirror-not-ours", remedy]);
    std::fs::remove_file(stray).unwrap();
    assert_leads_to(&admin.submit(&format!("{HOME}{remedy}"), &[]).await, HOME);
    assert_holds(&admin.page(HOME, 200).await, &["The mirror of ns.t is up to date", "No problem is known"]);

    server.delete(&mirror_of("t")).await.ok();
    assert_eq!(admin.submit(&format!("{HOME}{remedy}"), &[]).await.status, 404);
    assert_eq!(server.get(&mirror_of("t")).await.status, 404);
}

#[tokio::test]
async fn a_failed_refresh_is_started_again_from_home_and_its_job_names_the_import() {
    let server = Server::with_namespace().await;
    server.connect_folder("lake").await;
    let source = server.site.path("lake/source");
    copy_delta_table(&source);
    let import = format!("{W}/imports/in");
    server.post(&format!("{W}/imports"), json!({"name": "in", "connection": "lake"})).await.ok();
    let review =
        server.post(&format!("{import}/review"), json!({"tables": [{"folder": "source"}]})).await.ok();
    let request = json!({"review-id": review["review-id"], "namespace": ["ns"]});
    assert_eq!(server.post(&format!("{import}/run?wait=true"), request).await.ok()["status"], "succeeded");
    commit_to_delta(&source, &[reader_features(&["unheardOf"])]);
    server.post(&format!("{import}/refresh?wait=true"), json!({})).await.ok();

    let mut admin = Browser::of_admin(&server).await;
    let remedy = "warehouses/default/imports/in/remedies/refresh-import?from=";
    assert_holds(&admin.page(HOME, 200).await, &["Import failed", remedy]);
    let mut ada = Browser::of_new_client(&server, "ada").await;
    grant(&server, "ada", "manage", json!({})).await;
    let granted = grant(&server, "ada", "read", json!({"connection": "lake"})).await;
    let started = ada.submit(&format!("{HOME}{remedy}"), &[]).await;
    assert_eq!(started.status, 303, "{}", started.text());
    let job = admin.page(started.header("location"), 200).await;
    assert_holds(&job, &["Import job", r#"Import <a href="./warehouses/default/imports/in">"#]);

    assert_holds(&ada.page("/console/jobs", 200).await, &["imports/in"]);
    server.delete(&granted).await.ok();
    assert_holds(&ada.page("/console/jobs", 200).await, &["An import that is no longer there"]);
}

#[tokio::test]
async fn a_job_names_its_table_as_it_is_named_now_and_only_while_the_caller_sees_it() {
    let server = Site::new().await.start(&["--no-background-work"]).await;
    server.create_namespace(&["ns"]).await;
    server.create_table("t").await;
    let mut ada = Browser::of_new_client(&server, "ada").await;
    let granted = grant(&server, "ada", "read", on_table("t")).await;
    let started = ada.submit(&format!("{NS}/tables/t/remedies/retry-conversion"), &[]).await;
    assert_eq!(started.status, 303, "{}", started.text());
    let named = |name: &str| json!({"namespace": ["ns"], "name": name});
    let renaming = json!({"source": named("t"), "destination": named("<b>covert")});
    server.post(&format!("{V1}/tables/rename"), renaming).await.ok();

    let pages = [started.header("location"), "/console/jobs", HOME];
    for path in pages {
        assert_holds(&ada.page(path, 200).await, &["<bdi>ns.&#60;b&#62;covert</bdi>"]);
    }
    server.delete(&granted).await.ok();
    for path in pages {
        let page = ada.page(path, 200).await;
        assert!(
            page.contains("A table that is no longer there") && !page.contains("covert"),
            "{path}: {page}"
        );
    }
}

#[tokio::test]
async fn a_filter_that_is_refused_is_shown_as_it_was_typed_with_the_cause() {
    let server = Server::with_namespace().await;
    let mut admin = Browser::of_admin(&server).await;
    for (path, status, cause, typed) in [
        ("audit?since=soon", 400, "Expected a time", "soon"),
        ("audit?table=t", 400, "Name one object", "t"),
        ("audit?namespace=a..b", 400, "be empty", "a..b"),
        ("jobs?status=late&actor=ada", 400, "Choose one of the values", "ada"),
        ("jobs?warehouse=default&namespace=ns&table=t", 404, "Table does not exist", "ns"),
        ("warehouses/default/activity?table=t", 400, r#"needs a <code class="term">namespace</code>"#, "t"),
    ] {
        let page = admin.page(&format!("{HOME}{path}"), status).await;
        assert_holds(&page, &[cause, &format!(r#"value="{typed}""#)]);
    }
}
