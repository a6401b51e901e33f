//! A table's actions: which table a form acts on, and who gets one.

use super::*;
use crate::access::{grant, on_table};

const T: &str = "/console/warehouses/default/namespaces/ns/tables/t";

#[tokio::test]
async fn a_form_for_one_table_does_nothing_to_another_that_has_taken_its_name() {
    let server = Server::with_namespace().await;
    server.create_table("t").await;
    let mut admin = Browser::of_admin(&server).await;
    let first = admin.object_id(&format!("{T}/drop")).await;
    let mut dry_runs = Vec::new();
    for action in ["optimize", "vacuum"] {
        let started = admin.submit(&format!("{T}/{action}"), &[("object-id", first.as_str())]).await;
        let (_, job) = started.header("location").rsplit_once('/').unwrap();
        assert_eq!(
            server.get(&format!("/admin/v1/jobs/{job}?wait=true")).await.ok()["result"]["dry-run"],
            true
        );
        assert_holds(&admin.page(started.header("location"), 200).await, &["with these options"]);
        dry_runs.push(format!("{action}/{job}"));
    }
    let renaming = json!({"source": {"namespace": ["ns"], "name": "t"}, "destination": {"namespace": ["ns"], "name": "old"}});
    server.post(&format!("{V1}/tables/rename"), renaming).await.status_is(204);
    server.create_table("t").await;
    let changes = audited(&server, "kind=change&outcome=done").await;

    let forms = "optimize vacuum adopt mirror mirror/stop options options/property rollback?version=1 compare rename drop";
    let fields = [("object-id", first.as_str()), ("confirmation", "t"), ("name", "new"), ("other", "old")];
    for form in forms.split(' ').chain(dry_runs.iter().map(String::as_str)) {
        let refused = admin.submit(&format!("{T}/{form}"), &fields).await;
        assert_eq!(refused.status, 409, "{form}: {}", refused.text());
        assert_holds(&refused.text(), &["name-reused"]);
        assert!(!refused.text().contains("object-id"), "{form} is shown again");
    }
    assert_eq!(audited(&server, "kind=change&outcome=done").await, changes);

    let second = admin.object_id(&format!("{T}/drop")).await;
    let fields = [("object-id", second.as_str()), ("confirmation", "t")];
    assert_leads_to(&admin.submit(&format!("{T}/drop"), &fields).await, NS);
    assert_eq!(server.table_names("ns").await, ["old"]);
}

#[tokio::test]
async fn a_reader_gets_no_form_that_changes_a_table_and_sees_no_schedule_or_dropped_table() {
    let server = Site::new().await.start(&["--undrop-seconds=7200"]).await;
    server.create_namespace(&["ns"]).await;
    for table in ["t", "gone"] {
        server.create_table(table).await;
    }
    server.delete(&format!("{V1}/namespaces/ns/tables/gone")).await.status_is(204);
    let dropped = server.get(&format!("{W}/dropped-tables")).await.ok();
    let dropped = dropped["dropped-tables"][0]["id"].as_str().unwrap();
    let schedule =
        json!({"namespace": ["ns"], "table": "t", "every-seconds": 3600, "vacuum": {"dry-run": true}});
    let schedule = server.post(&format!("{W}/schedules"), schedule).await.ok();
    let schedule = schedule["id"].as_str().unwrap();
    let mut admin = Browser::of_admin(&server).await;
    let mut reader = Browser::of_new_client(&server, "reader").await;
    grant(&server, "reader", "read", on_table("t")).await;

    for action in ["optimize", "vacuum", "options", "options/property", "rename", "drop"] {
        admin.page(&format!("{T}/{action}"), 200).await;
        assert_holds(&reader.page(&format!("{T}/{action}"), 403).await, &["reader has no"]);
    }
    reader.page(&format!("{T}/rollback?version=1"), 403).await;
    assert!(!reader.page(&format!("{T}/mirror"), 200).await.contains("Start mirror"));
    for (list, id) in [
        (format!("{T}/upkeep"), schedule),
        (format!("{DEFAULT}/schedules"), schedule),
        (format!("{DEFAULT}/dropped-tables"), dropped),
    ] {
        assert_holds(&admin.page(&list, 200).await, &[id]);
        let seen = reader.page(&list, 200).await;
        assert!(!seen.contains(id) && !seen.contains("/vacuum") && !seen.contains("new-schedule"), "{seen}");
    }
    let edit = format!("{DEFAULT}/schedules/{schedule}");
    assert_holds(&admin.page(&edit, 200).await, &[r#"name="vacuum:dry-run" value="on" checked"#]);
    for page in [edit, format!("{DEFAULT}/dropped-tables/{dropped}/give-up")] {
        admin.page(&page, 200).await;
        reader.page(&page, 404).await;
    }
}

#[tokio::test]
async fn the_page_of_a_drop_says_how_long_this_server_can_undo_it() {
    for (flag, words) in
        [("--undrop-seconds=7200", "For 2 hours"), ("--undrop-seconds=0", "keeps no dropped tables")]
    {
        let server = Site::new().await.start(&[flag]).await;
        server.create_namespace(&["ns"]).await;
        server.create_table("t").await;
        let mut admin = Browser::of_admin(&server).await;
        // Not even a link preselects the purge.
        let page = admin.page(&format!("{T}/drop?files=purge"), 200).await;
        assert_holds(&page, &[words, r#"value="keep" checked"#, r#"value="purge">"#]);
    }
}

fn shown_id(html: &str) -> &str {
    html.split_once("shown-id=").unwrap().1.split('"').next().unwrap()
}

/// These forms check nothing themselves, so the refusal is that of the API's own lookup.
#[tokio::test]
async fn a_views_forms_and_a_replacing_upload_spare_what_has_taken_the_name() {
    let server = Server::with_namespace().await;
    let mut admin = Browser::of_admin(&server).await;
    create_view(&server, "v", "select 1").await;
    let page = admin.page(&format!("{NS}/views/v/drop"), 200).await;
    server.delete(&format!("{V1}/namespaces/ns/views/v")).await.status_is(204);
    create_view(&server, "v", "select 2").await;
    let fields = [("confirmation", "v"), ("name", "w")];
    for action in ["rename", "drop"] {
        let refused =
            admin.submit(&format!("{NS}/views/v/{action}?shown-id={}", shown_id(&page)), &fields).await;
        assert_eq!(refused.status, 409, "{}", refused.text());
        assert_holds(&refused.text(), &["name-reused", shown_id(&page)]);
    }
    let page = admin.page(&format!("{NS}/views/v/drop"), 200).await;
    let drop_view = format!("{NS}/views/v/drop?shown-id={}", shown_id(&page));
    assert_leads_to(&admin.submit(&drop_view, &fields).await, NS);

    server.create_table("t").await;
    let token = admin.token().await;
    let cookies: Vec<_> = admin.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let upload = |step: &str, rest: &str| {
        let query = format!("namespace-name=ns&name=t&mode=replace{rest}");
        let request = HTTP.post(format!("{}{DEFAULT}/upload/{step}?{query}", server.url));
        request
            .header("cookie", cookies.join("; "))
            .header("x-form-token", &token)
            .body(r#"{"id": 1}"#)
            .send()
    };
    let preview = upload("check", "").await.unwrap().text().await.unwrap();
    server.delete(&format!("{V1}/namespaces/ns/tables/t")).await.status_is(204);
    let confirmed = format!("&confirmation=t&shown-id={}", shown_id(&preview));
    assert_eq!(upload("rows", &confirmed).await.unwrap().status().as_u16(), 404);
    server.create_table("t").await;
    let refused = upload("rows", &confirmed).await.unwrap();
    assert_eq!(refused.status().as_u16(), 409);
    assert_holds(&refused.text().await.unwrap(), &["name-reused"]);
}
