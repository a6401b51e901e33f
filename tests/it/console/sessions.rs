//! Signing in with a secret, the cookie, and all that ends a session.

use super::*;
use crate::access::{grant, on_table};

#[tokio::test]
async fn a_session_is_a_cookie_for_the_console_alone_and_signing_out_ends_it_on_every_replica() {
    let server = Server::start().await;
    let replica = server.site.start(&[]).await;
    let mut browser = Browser::new(&server.url);
    let sign_in = format!("{SIGN_IN}?next=warehouses%2Fdefault");
    assert_leads_to(&browser.get(DEFAULT).await, &sign_in);
    let token = browser.token().await;
    let mut before = browser.clone();

    let credentials = [("client", "admin"), ("secret", ADMIN_SECRET)];
    let answer = browser.post(&sign_in, &token, &credentials).await;
    assert_leads_to(&answer, DEFAULT);
    assert!(answer.header("set-cookie").ends_with("; Path=/console; HttpOnly; SameSite=Lax"));
    assert!(!before.is_signed_in().await);
    let mut copy = browser.at(&replica.url);
    assert!(copy.is_signed_in().await);

    assert_eq!(browser.get("/admin/v1/me").await.status, 401);
    server.with_token(&browser.session_secret()).get("/admin/v1/me").await.fails(401, "not valid");
    assert!(!server.log().contains(&browser.session_secret()));

    assert_leads_to(&browser.submit("/console/sign-out", &[]).await, SIGN_IN);
    assert!(!copy.is_signed_in().await);
    assert_holds(&browser.page(SIGN_IN, 200).await, &["You are signed out"]);

    let proxied = Browser::new(&server.url).with_header("x-forwarded-host", "lake.example");
    let mut proxied = proxied.with_header("origin", "https://lake.example");
    let answer = proxied.submit(&format!("{SIGN_IN}?next=..%2F..%2Fother"), &credentials).await;
    assert_leads_to(&answer, "/console/");
    assert!(answer.header("set-cookie").ends_with("; Secure"));
}

#[tokio::test]
async fn a_failed_sign_in_shows_neither_the_secret_nor_whether_the_client_exists_and_each_is_audited() {
    let server = Server::start().await;
    let mut browser = Browser::new(&server.url).with_header("x-request-id", "same");
    let mut pages = Vec::new();
    for client in ["admin", "nobody"] {
        let answer = browser.submit(SIGN_IN, &[("client", client), ("secret", "hunter2")]).await;
        assert_eq!(answer.status, 401);
        let typed = format!(r#"value="{client}""#);
        assert_holds(&answer.text(), &["Unknown client or wrong secret", &typed]);
        pages.push(without_tokens(&answer.text()).replace(&typed, ""));
    }
    assert_eq!(pages[0], pages[1]);
    assert!(!pages[0].contains("hunter2") && !server.log().contains("hunter2"));
    assert_eq!(
        audited(&server, "client=admin&outcome=denied").await,
        ["sign-in denied POST /console/sign-in"]
    );

    Browser::of_new_client(&server, "ada").await;
    assert_eq!(audited(&server, "actor=ada").await, ["sign-in done POST /console/sign-in"]);
}

#[tokio::test]
async fn a_session_follows_its_clients_grants_and_ends_with_its_secret_its_client_or_its_time() {
    let server = Server::with_namespace().await;
    server.create_table("t").await;
    let table = format!("{NS}/tables/t");
    let mut ada = Browser::of_new_client(&server, "ada").await;
    ada.page(&table, 404).await;
    let granted = grant(&server, "ada", "read", on_table("t")).await;
    ada.page(&table, 200).await;
    server.delete(&granted).await.ok();
    ada.page(&table, 404).await;
    let records = audited(&server, "actor=ada&warehouse=default&namespace=ns&table=t").await;
    for outcome in ["denied", "done"] {
        assert!(records.contains(&format!("data-access {outcome} GET {table}")), "{records:?}");
    }

    let rotated = server.post("/admin/v1/clients/ada/secret", json!({})).await.ok();
    assert!(!ada.is_signed_in().await);
    let mut ada = Browser::signed_in(&server.url, "ada", rotated["client-secret"].as_str().unwrap()).await;
    assert!(ada.is_signed_in().await);
    server.delete("/admin/v1/clients/ada").await.ok();
    assert!(!ada.is_signed_in().await);

    let brief = server.site.start(&["--console-session-seconds=1"]).await;
    let admin = Browser::of_admin(&brief).await;
    eventually("the session expired", async || !admin.clone().is_signed_in().await).await;
}
