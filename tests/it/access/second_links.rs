//! A grant on a connection opens no table under it, by whichever route its folder is named.

use http::Method;

use super::*;

const FILES: &str = "/admin/v1/connections/lake/files";
const FIRST_COMMIT: &str = "_delta_log/00000000000000000000.json";

/// The connection `lake` with Delta tables at `hr/pay` and `open/t`, and a client that may write on the
/// connection and manages the namespace `own`.
struct Lake {
    server: Server,
    user: Client,
    url: String,
}

impl Lake {
    async fn new() -> Self {
        let server = Site::new().await.start(&["--undrop-seconds", "3600"]).await;
        server.create_namespace(&["ns"]).await;
        server.create_namespace(&["own"]).await;
        let url = server.connect_folder("lake").await;
        copy_delta_table(&server.site.path("lake/hr/pay"));
        copy_delta_table(&server.site.path("lake/open/t"));
        let user = new_client(&server, "user").await;
        grant(&server, "user", "write", json!({"connection": "lake"})).await;
        grant(&server, "user", "manage", json!({"namespace": ["own"]})).await;
        Self { server, user, url }
    }

    /// A shortcut to one table, or to a folder of tables if there is no `name`.
    async fn link(&self, by: &Client, namespace: &[&str], name: Option<&str>, folder: &str) -> Answer {
        let location = format!("{}/{folder}", self.url);
        by.post(
            &format!("{W}/shortcuts"),
            json!({"namespace": namespace, "name": name, "location": location}),
        )
        .await
    }

    async fn link_with_root(&self, by: &Client, namespace: &str, folder: &str, root: &str) -> Answer {
        let shortcut = json!({
            "namespace": [namespace], "name": "rooted", "location": format!("{}/{folder}", self.url),
            "options": {"extra-roots": [format!("{}/{root}", self.url)]},
        });
        by.post(&format!("{W}/shortcuts"), shortcut).await
    }

    async fn post_rows(&self, table: &str, query: &str) -> Answer {
        self.user
            .post(&format!("{W}/namespaces/own/tables/{table}/rows?{query}"), json!({"customer_id": 9}))
            .await
    }

    async fn assert_pay_is_out_of_reach(&self) {
        let Self { server, user, url } = self;
        let before = files_in(&server.site.path("lake"));
        self.link(user, &["own"], Some("pay"), "hr/pay").await.fails(403, "no `read` grant");
        self.link(user, &["own", "all"], None, "hr").await.fails(403, "no `read` grant");
        self.link(user, &["own", "all"], None, "").await.fails(403, "no `read` grant");
        for root in ["hr", "hr/pay", "hr/pay/_delta_log"] {
            self.link_with_root(user, "own", "open/t", root).await.fails(403, "no `read` grant");
        }
        for folder in ["hr/pay", "hr/pay/inner"] {
            let query = format!("location={url}/{folder}&format=delta&mode=replace");
            self.post_rows("pay", &query).await.fails(403, "no `write` grant");
        }
        let register = json!({"name": "t", "metadata-location": format!("{url}/hr/pay/{FIRST_COMMIT}")});
        user.post(&format!("{V1}/namespaces/own/register"), register).await.fails(403, "no `read` grant");
        user.get(&format!("{FILES}/hr/pay/{FIRST_COMMIT}")).await.fails(403, "no grant");
        user.send(Method::PUT, &format!("{FILES}/hr/pay/new"), "x").await.fails(403, "can't be changed");
        user.delete(&format!("{FILES}/hr?recursive")).await.fails(403, "can't be changed");
        assert_eq!(user.table_names("own").await, [""; 0]);
        assert_eq!(files_in(&server.site.path("lake")), before);
    }
}

#[tokio::test]
async fn a_hidden_linked_table_is_not_linked_again_by_any_route() {
    let lake = Lake::new().await;
    lake.link(&lake.server, &["ns"], Some("pay"), "hr/pay").await.ok();
    lake.assert_pay_is_out_of_reach().await;
    lake.link(&lake.user, &["own"], Some("t"), "open/t").await.ok();
    assert_eq!(lake.post_rows("t", "").await.ok()["rows-written"], 1);
}

#[tokio::test]
async fn nor_is_a_table_that_a_followed_folder_has_yet_to_show() {
    for followed in ["hr", ""] {
        let lake = Lake::new().await;
        lake.link(&lake.server, &["all"], None, followed).await.ok();
        lake.link(&lake.server, &["own"], Some("t"), "open/t").await.ok();
        lake.link(&lake.user, &["own"], Some("pay"), "hr/pay").await.fails(403, "no `read` grant");
        lake.link(&lake.user, &["own", "all"], None, "hr").await.fails(403, "no `read` grant");
        lake.link_with_root(&lake.user, "own", "open/t", "hr/future").await.fails(403, "no `read` grant");

        grant(&lake.server, "user", "read", json!({"namespace": ["all"]})).await;
        lake.link(&lake.user, &["own"], Some("pay"), "hr/pay").await.ok();
    }
}

#[tokio::test]
async fn a_second_connection_over_the_same_folder_opens_nothing() {
    let lake = Lake::new().await;
    let inner = json!({"name": "inner", "url": format!("{}/hr", lake.url)});
    lake.server.post("/admin/v1/connections", inner).await.ok();
    lake.link(&lake.server, &["ns"], Some("pay"), "hr/pay").await.ok();
    lake.assert_pay_is_out_of_reach().await;
}

#[tokio::test]
async fn a_reader_links_a_table_again_and_cannot_change_its_files() {
    for (name, folder) in [(Some("pay"), "hr/pay"), (None, "hr")] {
        let lake = Lake::new().await;
        let Lake { server, user, .. } = &lake;
        lake.link(server, &["ns"], name, folder).await.ok();
        grant(server, "user", "read", json!({"namespace": ["ns"]})).await;
        lake.link(user, &["own"], Some("pay"), "hr/pay").await.ok();
        user.get(&format!("{V1}/namespaces/own/tables/pay")).await.ok();

        let before = files_in(&server.site.path("lake"));
        lake.post_rows("pay", "mode=replace").await.fails(403, "no `write` grant");
        for job in ["optimize", "vacuum"] {
            let route = format!("{W}/namespaces/own/tables/pay/{job}?wait=true");
            user.post(&route, json!({})).await.fails(403, "no `write` grant");
        }
        user.delete(&format!("{FILES}/hr/pay/{FIRST_COMMIT}")).await.fails(403, "`write` grant");
        user.put(&format!("{W}/namespaces/own/tables/pay/mirror"), json!({}))
            .await
            .fails(403, "`write` grant");
        assert_eq!(files_in(&server.site.path("lake")), before);

        grant(server, "user", "write", json!({"namespace": ["ns"]})).await;
        user.send(Method::PUT, &format!("{FILES}/hr/pay/notes.txt"), "x").await.ok();
        assert_eq!(lake.post_rows("pay", "").await.ok()["rows-written"], 1);
    }
}

#[tokio::test]
async fn an_import_reads_a_linked_table_only_with_a_grant_on_it() {
    let lake = Lake::new().await;
    let Lake { server, user, .. } = &lake;
    lake.link(server, &["ns"], Some("pay"), "hr/pay").await.ok();
    server
        .post("/admin/v1/warehouses", json!({"name": "own", "location": format!("{}/own", lake.url)}))
        .await
        .ok();
    grant(server, "user", "manage", json!({"warehouse": "own"})).await;
    let imports = "/admin/v1/warehouses/own/imports";
    user.post(imports, json!({"name": "in", "connection": "lake"})).await.ok();
    let review = async || {
        let review =
            user.post(&format!("{imports}/in/review"), json!({"tables": [{"folder": "hr/pay"}]})).await;
        review.ok().to_string()
    };

    let refused = review().await;
    assert!(refused.contains("no `read` grant") && !refused.contains("customer_id"), "{refused}");
    grant(server, "user", "read", on_table("pay")).await;
    let allowed = review().await;
    assert!(allowed.contains("customer_id"), "{allowed}");
}

#[tokio::test]
async fn a_second_link_by_a_reader_takes_no_right_from_the_writers_of_the_first() {
    let lake = Lake::new().await;
    let Lake { server, user, .. } = &lake;
    let reader = new_client(server, "reader").await;
    grant(server, "reader", "read", json!({"connection": "lake"})).await;
    grant(server, "reader", "manage", json!({"namespace": ["ns"]})).await;
    lake.link(&reader, &["ns"], Some("pay"), "hr/pay").await.ok();
    grant(server, "reader", "write", json!({"connection": "lake"})).await;
    grant(server, "user", "read", on_table("pay")).await;
    lake.link(user, &["own"], Some("pay"), "hr/pay").await.ok();

    reader.send(Method::PUT, &format!("{FILES}/hr/pay/notes.txt"), "x").await.ok();
    user.send(Method::PUT, &format!("{FILES}/hr/pay/notes.txt"), "x").await.fails(403, "`write` grant");
}

#[tokio::test]
async fn the_files_in_an_extra_root_are_their_tables() {
    let lake = Lake::new().await;
    let Lake { server, user, .. } = &lake;
    copy_delta_table(&server.site.path("lake/clone"));
    lake.link_with_root(server, "ns", "clone", "hr/pay").await.ok();
    lake.assert_pay_is_out_of_reach().await;

    grant(server, "user", "read", on_table("rooted")).await;
    assert_eq!(user.get(&format!("{FILES}/hr/pay/{FIRST_COMMIT}")).await.status, 200);
    lake.link_with_root(user, "own", "open/t", "hr/pay").await.ok();
    lake.link(user, &["own"], Some("pay"), "hr/pay").await.ok();
    lake.post_rows("pay", "mode=replace").await.fails(403, "no `write` grant");
    user.delete(&format!("{FILES}/hr/pay/{FIRST_COMMIT}")).await.fails(403, "`write` grant");
}

#[tokio::test]
async fn a_dropped_table_keeps_the_grants_of_its_namespace_until_it_is_given_up() {
    for purge in [true, false] {
        let lake = Lake::new().await;
        let Lake { server, user, url } = &lake;
        let folder = format!("{url}/managed/t");
        let file =
            server.try_create_table("t", json!({"location": folder})).await.ok()["metadata-location"].take();
        let file_route = file.as_str().unwrap().replace(url, FILES);
        server.delete(&format!("{V1}/namespaces/ns/tables/t?purgeRequested={purge}")).await.ok();

        user.get(&file_route).await.fails(403, "no grant");
        user.delete(&format!("{FILES}/managed?recursive")).await.fails(403, "`write` grant");
        assert!(!user.get(&format!("{FILES}?recursive")).await.text().contains("managed/t"));
        lake.link(user, &["own"], Some("t"), "managed/t").await.fails(403, "no `read` grant");
        lake.link(user, &["own", "all"], None, "managed").await.fails(403, "no `read` grant");
        let register = json!({"name": "t", "metadata-location": file});
        user.post(&format!("{V1}/namespaces/own/register"), register.clone())
            .await
            .fails(403, "no `read` grant");

        grant(server, "user", "read", json!({"namespace": ["ns"]})).await;
        assert_eq!(user.get(&file_route).await.status, 200);
        user.post(&format!("{V1}/namespaces/own/register"), register).await.fails(403, "no `write` grant");
        for location in [folder.clone(), format!("{folder}/data"), format!("{url}/managed")] {
            let table = json!({"name": "t", "schema": schema(), "location": location});
            user.post(&format!("{V1}/namespaces/own/tables"), table).await.fails(403, "no `write` grant");
        }
        let dropped = listed(&server.get(&format!("{W}/dropped-tables")).await, "dropped-tables", "id");
        assert_eq!(dropped.len(), 1, "it can still be restored");
        if !purge {
            server.delete(&format!("{W}/dropped-tables/{}", dropped[0].as_str().unwrap())).await.ok();
            user.delete(&file_route).await.ok();
        }
    }
}

#[tokio::test]
async fn a_followed_folder_around_a_warehouse_does_not_show_its_dropped_tables() {
    let lake = Lake::new().await;
    let Lake { server, user, url } = &lake;
    server.post("/admin/v1/warehouses", json!({"name": "inner", "location": format!("{url}/hr")})).await.ok();
    lake.link(user, &["own"], None, "hr").await.ok();
    server.post("/v1/inner/namespaces", json!({"namespace": ["ns"]})).await.ok();
    let table = json!({"name": "t", "schema": schema(), "location": format!("{url}/hr/secret")});
    let file = server.post("/v1/inner/namespaces/ns/tables", table).await.ok()["metadata-location"].take();
    server.delete("/v1/inner/namespaces/ns/tables/t?purgeRequested=true").await.ok();

    user.get(&format!("{V1}/namespaces/own/tables/secret")).await.fails(404, "does not exist");
    assert_eq!(user.table_names("own").await, ["pay"]);
    user.get(&file.as_str().unwrap().replace(url, FILES)).await.fails(403, "no grant");
}

#[tokio::test]
async fn posted_rows_make_no_table_where_another_clients_shortcut_would_show_it() {
    let lake = Lake::new().await;
    let Lake { server, user, url } = &lake;
    for folder in ["theirs", "ours", "root"] {
        std::fs::create_dir(server.site.path(&format!("lake/{folder}"))).unwrap();
    }
    lake.link(user, &["own", "all"], None, "theirs").await.ok();
    lake.link_with_root(user, "own", "open/t", "root").await.ok();
    lake.link(server, &["all"], None, "ours").await.ok();
    let post = async |namespace: &str, folder: &str| {
        let route =
            format!("{W}/namespaces/{namespace}/tables/pay/rows?format=delta&location={url}/{folder}/pay");
        server.post(&route, json!({"customer_id": 9})).await
    };

    let before = files_in(&server.site.path("lake"));
    post("ns", "theirs").await.fails(400, "another client's shortcut follows");
    post("ns", "root").await.fails(400, "`extra-roots`");
    assert_eq!(files_in(&server.site.path("lake")), before);
    post("ns", "ours").await.ok();
}

async fn change(client: &Client, route: &str, options: Value) -> Answer {
    client.patch(&format!("{W}/namespaces/{route}/shortcut"), json!({"options": options})).await
}

#[tokio::test]
async fn a_change_of_options_takes_the_grants_that_linking_takes() {
    let lake = Lake::new().await;
    let Lake { server, user, url } = &lake;
    lake.link(server, &["ns"], Some("pay"), "hr/pay").await.ok();
    lake.link(user, &["own"], Some("t"), "open/t").await.ok();
    lake.link(user, &["own", "all"], None, "open").await.ok();
    let manager = new_client(server, "manager").await;
    grant(server, "manager", "manage", json!({"namespace": ["own"]})).await;
    for route in ["own/tables/t", "own%1Fall", "own%1Fall/tables/t"] {
        for root in ["hr", "hr/pay", "hr/pay/_delta_log"] {
            change(user, route, json!({"extra-roots": [format!("{url}/{root}")]}))
                .await
                .fails(403, "no `read` grant");
        }
        let warehouse = server.site.url("data/warehouse");
        change(user, route, json!({"extra-roots": [warehouse]})).await.fails(403, "outside every connection");
        change(&manager, route, json!({"history": 1})).await.fails(403, "the shortcut's connection");
        change(user, route, json!({"history": 1})).await.ok();
    }
    grant(server, "user", "manage", on_table("pay")).await;
    change(user, "ns/tables/pay", json!({"history": 1}))
        .await
        .fails(403, "no `manage` grant on namespace ns");
}

#[tokio::test]
async fn a_reader_who_changes_what_a_folder_is_taken_for_gains_no_writing() {
    for (changed, name, folder) in
        [("own/tables/t", Some("t"), "open/t"), ("own/tables/t", None, "open"), ("own", None, "open")]
    {
        let lake = Lake::new().await;
        lake.link(&lake.server, &["own"], name, folder).await.ok();
        let reader = new_client(&lake.server, "reader").await;
        grant(&lake.server, "reader", "read", json!({"connection": "lake"})).await;
        grant(&lake.server, "reader", "manage", json!({"namespace": ["own"]})).await;
        change(&lake.server, changed, json!({"moved": true})).await.ok();
        let rows = format!("{W}/namespaces/own/tables/t/rows");
        reader.post(&rows, json!({"customer_id": 9})).await.fails(400, "read-only");
        change(&reader, changed, json!({"moved": false})).await.ok();
        reader.post(&rows, json!({"customer_id": 9})).await.fails(403, "no `write` grant");
    }
}

#[tokio::test]
async fn an_extra_root_that_is_added_is_guarded_as_if_it_had_been_linked_then() {
    let lake = Lake::new().await;
    let Lake { server, user, url } = &lake;
    lake.link(server, &["ns"], Some("old"), "open/t").await.ok();
    let reader = new_client(server, "reader").await;
    grant(server, "reader", "read", json!({"connection": "lake"})).await;
    grant(server, "reader", "manage", json!({"namespace": ["own"]})).await;
    lake.link(&reader, &["own"], Some("pay"), "hr/pay").await.ok();
    change(server, "ns/tables/old", json!({"extra-roots": [format!("{url}/hr")]})).await.ok();

    user.send(Method::PUT, &format!("{FILES}/hr/new"), "x").await.fails(403, "can't be changed");
    assert_eq!(lake.post_rows("pay", "").await.ok()["rows-written"], 1, "that table was linked first");
}

#[tokio::test]
async fn the_extra_root_of_one_table_in_a_followed_folder_is_guarded_while_that_table_is_absent() {
    let lake = Lake::new().await;
    lake.link(&lake.server, &["all"], None, "open").await.ok();
    change(&lake.server, "all/tables/t", json!({"extra-roots": [format!("{}/hr", lake.url)]})).await.ok();
    std::fs::remove_dir_all(lake.server.site.path("lake/open/t")).unwrap();
    // In a wholly empty folder the table would be kept.
    std::fs::write(lake.server.site.path("lake/open/README"), "").unwrap();
    assert_eq!(lake.server.table_names("all").await, [""; 0]);
    lake.link(&lake.user, &["own"], Some("pay"), "hr/pay").await.fails(403, "no `read` grant");
    let create = json!({"location": format!("{}/hr/new", lake.url)});
    assert_eq!(lake.server.try_create_table("t", create).await.status, 400);
}
