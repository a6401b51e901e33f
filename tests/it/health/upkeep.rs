//! Mirrors, schedules, imports and jobs that fail, and tables that need optimize.

use super::*;
use crate::recovery::run_sql;

#[tokio::test]
async fn tables_of_both_formats_need_optimize_until_they_get_it_unless_they_are_read_only() {
    let server = Server::with_gateway(&EVERY_SECOND).await;
    let site = &server.site;
    std::fs::create_dir(site.path("fixed")).unwrap();
    let fixed = json!({"name": "fixed", "url": site.url("fixed"), "read-only": true});
    server.post("/admin/v1/connections", fixed).await.ok();
    for (folder, files) in
        [("fixed/read-only", 120), ("lake/few", 99), ("lake/delta", 120), ("lake/managed", 120)]
    {
        let table = site.path(folder);
        copy_delta_table(&table);
        let adds: Vec<_> =
            (0..files).map(|number| new_data_file(&table, &format!("{number}.parquet"))).collect();
        commit_to_delta(&table, &adds);
        let name = folder.split_once('/').unwrap().1;
        let shortcut = json!({"namespace": ["ns"], "name": name, "location": site.url(folder)});
        server.post(&format!("{W}/shortcuts"), shortcut).await.ok();
    }
    let run = async |name: &str, action: &str| {
        let job =
            server.post(&format!("{W}/namespaces/ns/tables/{name}/{action}?wait=true"), json!({})).await.ok();
        assert_eq!(job["status"], "succeeded", "{job}");
    };
    run("managed", "adopt").await;
    let expected =
        ["tables delta needs-optimize too-many-files", "tables managed needs-optimize too-many-files"];
    wait_for_problems(&server, &expected).await;
    let details = &server.get(HEALTH).await.ok()["tables"][0]["problems"][0]["details"];
    assert_eq!(details, "The table has 121 data and delete files, of which optimize would leave about 1");
    wait_for_counts(&server, &[("needs-optimize", 2)]).await;

    run("delta", "optimize").await;
    run("managed", "optimize").await;
    wait_for_problems(&server, &[]).await;
}

#[tokio::test]
async fn failed_mirrors_schedules_and_refreshes_show_to_those_who_may_see_them_even_with_the_check_off() {
    let server = Server::with_gateway(&[]).await;
    let stray = server.delta_in_lake("mirrored").await.join("metadata/v9.metadata.json");
    server.put(&mirror_of("mirrored"), json!({"poll-seconds": 1})).await.ok();
    std::fs::write(&stray, "{}").unwrap();

    let kept = server.create_table("kept").await;
    server.post(&kept, set_property("gc.enabled", "false")).await.ok();
    let schedule = json!({"namespace": ["ns"], "table": "kept", "every-seconds": 1, "vacuum": {}});
    server.post(&format!("{W}/schedules"), schedule).await.ok();

    let source = server.site.path("lake/source");
    copy_delta_table(&source);
    let import = format!("{W}/imports/in");
    server.post(&format!("{W}/imports"), json!({"name": "in", "connection": "lake"})).await.ok();
    let review =
        server.post(&format!("{import}/review"), json!({"tables": [{"folder": "source"}]})).await.ok();
    let request = json!({"review-id": review["review-id"], "namespace": ["ns"]});
    assert_eq!(server.post(&format!("{import}/run?wait=true"), request).await.ok()["status"], "succeeded");
    commit_to_delta(&source, &[reader_features(&["unheardOf"])]);
    server
        .put(&import, json!({"name": "in", "connection": "lake", "schedule": {"every-seconds": 1}}))
        .await
        .ok();

    let expected = [
        "imports in failed-import unsupported-feature",
        "schedules - failed-schedule gc-disabled",
        "tables mirrored stopped-mirror mirror-not-ours",
    ];
    wait_for_problems(&server, &expected).await;
    wait_for_counts(&server, &[("failed-import", 1), ("failed-schedule", 1), ("stopped-mirror", 1)]).await;
    assert!(server.get(HEALTH).await.ok()["checked-at"].is_null());
    let client = new_client(&server, "client").await;
    grant(&server, "client", "write", json!({})).await;
    assert_eq!(problems(&client).await, expected[2..]);
    let client = new_client(&server, "manager").await;
    grant(&server, "manager", "manage", json!({})).await;
    assert_eq!(problems(&client).await, expected[1..]);
    grant(&server, "manager", "read", json!({"connection": "lake"})).await;
    assert_eq!(problems(&client).await, expected);

    std::fs::remove_file(stray).unwrap();
    server.post(&kept, set_property("gc.enabled", "true")).await.ok();
    // No refresh of an import without tables records a success.
    let detachment = json!({"tables": [{"namespace": ["ns"], "name": "source"}]});
    let detach = async || server.post(&format!("{import}/detach"), detachment.clone()).await.status < 300;
    eventually("the copy is detached between two refreshes", detach).await;
    wait_for_problems(&server, &[]).await;
}

#[tokio::test]
async fn a_job_that_was_given_up_shows_to_whoever_started_it_until_its_work_is_done() {
    let server = Server::with_namespace().await;
    let starter = new_client(&server, "starter").await;
    let other = new_client(&server, "other").await;
    for name in ["starter", "other"] {
        server.create_table(name).await;
        grant(&server, name, "manage", json!({})).await;
    }
    let vacuum = async |table: &str| {
        let job =
            starter.post(&format!("{W}/namespaces/ns/tables/{table}/vacuum?wait=true"), json!({})).await.ok();
        assert_eq!(job["status"], "succeeded", "{job}");
        job["id"].clone()
    };
    let id = vacuum("starter").await;
    // As the fifth crash leaves it.
    let cut_off = "UPDATE jobs SET status = 'running', attempt = 5, available_at = 0, finished_at = NULL, \
                   outcome = NULL WHERE kind = 'vacuum'";
    run_sql(&server.site, cut_off).await;

    let expected = ["jobs - interrupted-job given-up"];
    wait_for_problems(&starter, &expected).await;
    wait_for_counts(&server, &[("interrupted-job", 1)]).await;
    let report = server.get(HEALTH).await.ok();
    assert_eq!((&report["jobs"][0]["id"], &report["jobs"][0]["kind"]), (&id, &json!("vacuum")));
    assert!(problems(&other).await.is_empty());

    vacuum("other").await;
    assert_eq!(problems(&starter).await, expected);
    vacuum("starter").await;
    assert!(problems(&starter).await.is_empty());
}
