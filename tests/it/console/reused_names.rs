//! A form that destroys something spares what has taken its name. Those of tables and views are in `actions.rs`.

use super::*;
use crate::support::mock::Mock;

/// Gives the `fields` to a form that was opened for the object `stale`, and then to one that is opened now.
async fn assert_only_a_new_form_acts(
    admin: &mut Browser,
    form: &str,
    stale: &str,
    fields: &[(&str, &str)],
    status: u16,
) {
    let current = admin.object_id(form).await;
    for id in [stale, ""] {
        let refused = admin.submit(form, &[&[("object-id", id)], fields].concat()).await;
        assert_eq!(refused.status, 409, "{form}: {}", refused.text());
        assert_holds(&refused.text(), &["name-reused"]);
        assert!(!refused.text().contains("object-id"), "{form} is shown again");
    }
    assert_eq!(admin.object_id(form).await, current, "{form}");
    let done = admin.submit(form, &[&[("object-id", current.as_str())], fields].concat()).await;
    assert_eq!(done.status, status, "{form}: {}", done.text());
}

#[tokio::test]
async fn a_form_that_removes_an_object_spares_another_that_has_taken_its_name() {
    let server = Site::new().await.start(&["--allow-outbound=127.0.0.1"]).await;
    let receiver = Mock::start(|_| axum::response::IntoResponse::into_response(())).await;
    let files = server.connect_folder("files").await;
    std::fs::create_dir(server.site.path("spare")).unwrap();
    server.post("/admin/v1/clients", json!({"name": "owner"})).await.ok();
    let mut admin = Browser::of_admin(&server).await;

    let named = || json!({"name": "x"});
    let with = |field: &str, value: &str| json!({"name": "x", field: value});
    // Each with its collection in the API, the request that makes it, and its form.
    let objects = [
        ("/v1/default/namespaces", json!({"namespace": ["x"]}), "warehouses/default/namespaces/x/drop"),
        ("/admin/v1/clients", named(), "clients/x/remove"),
        ("/admin/v1/clients/owner/tokens", named(), "clients/owner/tokens/x/revoke"),
        ("/admin/v1/clients/owner/keys", named(), "clients/owner/keys/x/revoke"),
        ("/admin/v1/roles", named(), "roles/x/remove"),
        ("/admin/v1/connections", with("url", &server.site.url("spare")), "connections/x/remove"),
        ("/admin/v1/subscriptions", with("url", &receiver.url), "subscriptions/x/remove"),
        (
            "/admin/v1/warehouses/default/imports",
            with("connection", "files"),
            "warehouses/default/imports/x/delete",
        ),
        (
            "/admin/v1/warehouses",
            json!({"name": "xyz", "location": format!("{files}/xyz")}),
            "warehouses/xyz/settings/remove",
        ),
        // Last, since this one stays.
        ("/admin/v1/clients", named(), "clients/x/secret"),
    ];
    for (collection, request, form) in objects {
        let name = request["name"].as_str().unwrap_or("x");
        let form = format!("/console/{form}");
        server.post(collection, request.clone()).await.ok();
        let stale = admin.object_id(&form).await;
        server.delete(&format!("{collection}/{name}")).await.status_is(204);
        server.post(collection, request.clone()).await.ok();

        let (status, afterwards) = if form.ends_with("secret") { (200, 200) } else { (303, 404) };
        assert_only_a_new_form_acts(&mut admin, &form, &stale, &[("confirmation", name)], status).await;
        admin.page(&form, afterwards).await;
    }
}

#[tokio::test]
async fn an_imports_forms_spare_a_table_that_has_been_imported_anew() {
    let server = Server::with_namespace().await;
    server.connect_folder("files").await;
    copy_delta_table(&server.site.path("files/t"));
    server.post(&format!("{W}/imports"), json!({"name": "in", "connection": "files"})).await.ok();
    let import = format!("{W}/imports/in");
    let bring = async || {
        let review =
            server.post(&format!("{import}/review"), json!({"tables": [{"folder": "t"}]})).await.ok();
        let request = json!({"review-id": review["review-id"], "namespace": ["ns"]});
        assert_eq!(
            server.post(&format!("{import}/run?wait=true"), request).await.ok()["status"],
            "succeeded"
        );
    };
    let mut admin = Browser::of_admin(&server).await;
    let table = json!({"namespace": ["ns"], "name": "t"});
    let key = table.to_string();
    let fields = [("table", key.as_str()), ("confirmation", "ns.t")];
    let query = serde_urlencoded::to_string(&fields[..1]).unwrap();

    for (action, tables_left) in [("remove", 0), ("detach", 1)] {
        let form = format!("{DEFAULT}/imports/in/{action}?{query}");
        bring().await;
        let stale = admin.object_id(&form).await;
        server
            .post(&format!("{import}/remove"), json!({"tables": [table], "confirm": true}))
            .await
            .status_is(204);
        bring().await;

        assert_only_a_new_form_acts(&mut admin, &form, &stale, &fields, 303).await;
        assert_eq!(server.get(&import).await.ok()["tables"], json!([]));
        assert_eq!(server.table_names("ns").await.len(), tables_left);
    }
}
