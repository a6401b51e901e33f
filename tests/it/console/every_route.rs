//! What holds for every route of the console, including those that are added later.

use super::*;
use crate::access::{grant, on_table};

/// All others need a session.
const PUBLIC: [&str; 4] =
    ["/console/sign-in", "/console/sign-in/provider", "/console/sign-in/callback", "/console/sign-out"];
/// The name of all that the caller must not learn of, and that of what doesn't exist.
const COVERT: &str = "covert";
const ABSENT: &str = "absent";
const ABSENT_ID: &str = "01900000-0000-7000-8000-000000000000";

fn routes() -> Vec<(Method, String)> {
    let parse = |route: String| {
        let (method, path) = route.split_once(' ').unwrap();
        (method.parse::<Method>().unwrap(), path.to_owned())
    };
    sandur_server::console_routes().into_iter().map(parse).collect()
}

/// The first `visible` placeholders name the table `ns.own` and what is above it. The others name `word` or `id`.
fn filled(route: &str, visible: usize, word: &str, id: &str) -> String {
    let mut position = 0;
    let fill = |segment: &str| {
        if !segment.starts_with('{') {
            return segment.to_owned();
        }
        position += 1;
        match (position <= visible, segment) {
            (true, "{warehouse}") => "default".to_owned(),
            (true, "{namespace}") => "ns".to_owned(),
            (true, _) => "own".to_owned(),
            (false, "{id}") => id.to_owned(),
            (false, "{view}") => format!("{word}-view"),
            (false, _) => word.to_owned(),
        }
    };
    route.split('/').map(fill).collect::<Vec<_>>().join("/")
}

fn with_own_table(route: &str) -> String {
    filled(route, usize::MAX, "", "")
}

#[tokio::test]
async fn every_route_needs_a_session_and_every_change_a_form_of_the_console() {
    let server = Server::with_namespace().await;
    server.create_table("own").await;
    let form =
        [("grant_type", "client_credentials"), ("client_id", "admin"), ("client_secret", ADMIN_SECRET)];
    let bearer =
        format!("Bearer {}", server.token_request(&form).await.ok()["access_token"].as_str().unwrap());
    let mut stranger = Browser::new(&server.url).with_header("authorization", &bearer);
    let strangers_token = stranger.token().await;
    let mut admin = Browser::of_admin(&server).await;
    let token = admin.token().await;

    for (method, route) in routes() {
        let path = with_own_table(&route);
        if !PUBLIC.contains(&route.as_str()) {
            let answer =
                stranger.send(method.clone(), &path, &[("form-token", strangers_token.as_str())]).await;
            assert_eq!((answer.status, answer.text().as_str()), (303, ""), "{method} {route}");
            assert!(answer.header("location").starts_with(SIGN_IN), "{method} {route}");
        }
        if method == Method::GET {
            continue;
        }
        assert_eq!(method, Method::POST, "a form can send no other: {route}");
        let forged = [
            admin.send(Method::POST, &path, &[]).await,
            admin.post(&path, &strangers_token, &[]).await,
            admin.with_header("sec-fetch-site", "same-site").post(&path, &token, &[]).await,
            admin.with_header("origin", "http://other.example").post(&path, &token, &[]).await,
            admin.with_header("origin", "null").post(&path, &token, &[]).await,
        ];
        for answer in forged {
            assert_eq!(answer.status, 403, "{route}");
            assert_holds(&answer.text(), &["forged-request"]);
        }
    }
    assert!(admin.is_signed_in().await);
}

#[tokio::test]
async fn on_every_route_what_is_hidden_is_answered_like_what_is_absent_and_is_never_named() {
    let server = Server::with_namespace().await;
    for table in ["own", COVERT] {
        server.create_table(table).await;
    }
    create_view(&server, &format!("{COVERT}-view"), "SELECT 1").await;
    server.create_namespace(&["ns", COVERT]).await;
    server.create_namespace(&[COVERT]).await;
    let table = json!({"name": COVERT, "schema": schema()});
    server.post(&format!("{V1}/namespaces/{COVERT}/tables"), table).await.ok();
    let folder = server.connect_folder(COVERT).await;
    server
        .post("/admin/v1/warehouses", json!({"name": COVERT, "location": format!("{folder}/tables")}))
        .await
        .ok();
    let import = json!({"name": COVERT, "connection": COVERT});
    server.post("/admin/v1/warehouses/default/imports", import).await.ok();
    server.post("/admin/v1/roles", json!({"name": COVERT})).await.ok();
    server.post("/admin/v1/clients", json!({"name": COVERT})).await.ok();
    // On other tables only, since a table's conversion log names the job that converted it.
    let conversion = json!({"namespace": [COVERT]});
    let job = server.post("/admin/v1/warehouses/default/conversions?wait=true", conversion).await.ok();
    let job = job["id"].as_str().unwrap().to_owned();

    let mut neighbour =
        Browser::of_new_client(&server, "neighbour").await.with_header("x-request-id", "same");
    grant(&server, "neighbour", "read", on_table("own")).await;
    let token = neighbour.token().await;
    let mut ask = async |method: &Method, path: &str| {
        let answer = neighbour.send(method.clone(), path, &[("form-token", token.as_str())]).await;
        let location = answer.headers.get("location");
        format!("{} {location:?} {}", answer.status, without_tokens(&answer.text()))
    };

    for (method, route) in routes().into_iter().filter(|(_, route)| !PUBLIC.contains(&route.as_str())) {
        let own = ask(&method, &with_own_table(&route)).await;
        assert!(!own.contains(COVERT) && !own.contains(&job), "{method} {route}: {own}");
        for visible in 0..route.matches('{').count() {
            let absent = ask(&method, &filled(&route, visible, ABSENT, ABSENT_ID)).await;
            let hidden = ask(&method, &filled(&route, visible, COVERT, &job)).await;
            assert!(!absent.contains(COVERT), "{method} {route}: {absent}");
            assert_eq!(hidden.replace(COVERT, ABSENT).replace(&job, ABSENT_ID), absent, "{method} {route}");
        }
    }
    let found = ask(&Method::GET, &format!("{DEFAULT}/search?q=o")).await;
    assert!(found.contains("tables/own") && !found.contains(COVERT), "{found}");
}
