//! The OpenAPI file of our own routes, and its page.

use crate::support::Server;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/sandur.json");

#[tokio::test]
async fn the_committed_file_describes_every_route_as_the_server_does() {
    let server = Server::start().await;
    let served = server.anonymous().get("/openapi.json").await;
    let (document, text) = (served.ok(), served.text());
    if std::env::var_os("SANDUR_UPDATE_OPENAPI").is_some() {
        std::fs::write(FILE, &text).unwrap();
    }
    let mut undescribed = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let succeeds = operation["responses"].as_object().unwrap().keys().any(|it| it.starts_with('2'));
            if !(succeeds && operation["summary"].is_string()) {
                undescribed.push(format!("{method} {path}"));
            }
        }
    }
    assert!(undescribed.is_empty(), "add `.about(…)` and `.gives…()` to these routes: {undescribed:#?}");
    for reference in text.split("\"#/").skip(1) {
        let pointer = format!("/{}", reference.split('"').next().unwrap());
        assert!(
            document.pointer(&pointer).is_some(),
            "{pointer} is missing; mark its field #[param(inline)]"
        );
    }
    assert!(
        std::fs::read_to_string(FILE).unwrap() == text,
        "openapi/sandur.json is out of date. Run: SANDUR_UPDATE_OPENAPI=1 cargo test --test it -- openapi"
    );
}

#[tokio::test]
async fn the_page_shows_every_path_without_a_token_or_an_outside_asset() {
    let server = Server::start().await;
    let page = server.anonymous().get("/docs").await;
    assert_eq!((page.status, page.header("content-type")), (200, "text/html; charset=utf-8"));
    let html = page.text();
    for path in server.get("/openapi.json").await.ok()["paths"].as_object().unwrap().keys() {
        assert!(html.contains(&format!(" {path}</code>")), "{path}");
    }
    for outside in ["<script", "<link", "src=", "url(", "href=\"http", "href=\"//"] {
        assert!(!html.contains(outside), "{outside}");
    }
}
