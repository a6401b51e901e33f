//! Signing in to the console by the authorization code flow. `tests/engines/console` does so at a real provider.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use futures::future::join_all;
use http::StatusCode;

use super::*;
use crate::console::{Browser, SIGN_IN, WAREHOUSES, assert_holds, assert_leads_to};
use crate::support::mock::{Asked, Mock};

const TABLE: &str = "/console/warehouses/default/namespaces/ns/tables/t";

type Fields = HashMap<String, String>;

struct Scene {
    site: Arc<Site>,
    key: Key,
    provider: Provider,
    token_endpoint: Mock,
    answer: Arc<Mutex<(StatusCode, Value)>>,
}

impl Scene {
    async fn new() -> Self {
        let key = Key::new("one");
        let provider = Provider::start(&key).await;
        let answer = Arc::new(Mutex::new((StatusCode::OK, Value::Null)));
        let given = answer.clone();
        let token_endpoint = Mock::start(move |_| {
            let (status, body) = given.lock().unwrap().clone();
            (status, axum::Json(body)).into_response()
        })
        .await;
        let discovery = json!({
            "issuer": provider.issuer, "jwks_uri": provider.keys_url(),
            "authorization_endpoint": format!("{}/authorize", provider.issuer), "token_endpoint": token_endpoint.url,
        });
        provider.publish(DISCOVERY, discovery);
        Self { site: Site::new().await, key, provider, token_endpoint, answer }
    }

    /// A replica. One with another audience refuses the stored token, as any would once that has expired.
    async fn server(&self, audience: &str) -> Server {
        let mut command = self.site.serve();
        command.args(["--oidc-issuer", &self.provider.issuer, "--oidc-audience", audience]);
        command.args(["--oidc-algorithm=ES256", "--oidc-client-id=console"]);
        self.site.start_with(command.env("SANDUR_OIDC_CLIENT_SECRET", "hunter2")).await
    }

    fn give_tokens(&self, audience: &str, roles: &[&str], refresh_token: &str) {
        let token = self.key.sign(&self.provider.claims(json!({"aud": audience, "roles": roles})));
        let answer = json!({"access_token": token, "token_type": "Bearer", "refresh_token": refresh_token});
        *self.answer.lock().unwrap() = (StatusCode::OK, answer);
    }

    fn refuse(&self, status: StatusCode) {
        *self.answer.lock().unwrap() = (status, json!({"error": "invalid_grant"}));
    }
}

/// A browser that is on its way to the provider, and what it asks for there.
async fn leave_for_provider(server: &Server) -> (Browser, Fields) {
    let mut browser = Browser::new(&server.url).with_header("origin", &server.url);
    let answer = browser.submit(&format!("{SIGN_IN}/provider?next=warehouses"), &[]).await;
    assert_eq!(answer.status, 200, "{}", answer.text());
    let (_, query) = answer.header("refresh").split_once("/authorize?").unwrap();
    (browser, serde_urlencoded::from_str(query).unwrap())
}

fn callback(asked: &Fields) -> String {
    format!("{SIGN_IN}/callback?code=the-code&state={}", asked["state"])
}

fn form_of(request: &Asked) -> Fields {
    serde_urlencoded::from_bytes(&request.body).unwrap()
}

#[tokio::test]
async fn the_code_is_exchanged_with_pkce_for_the_browser_that_asked_and_its_token_is_checked_as_on_any_route()
{
    let scene = Scene::new().await;
    let server = scene.server("sandur").await;
    let (mut browser, asked) = leave_for_provider(&server).await;
    assert_eq!(asked["redirect_uri"], format!("{}{SIGN_IN}/callback", server.url));
    assert_eq!(asked["scope"], "openid profile");
    assert_eq!(asked["code_challenge_method"], "S256");

    let (mut other, _) = leave_for_provider(&server).await;
    other.page(&callback(&asked), 401).await;
    Browser::new(&server.url).page(&callback(&asked), 401).await;
    let made_up = other.page(&format!("{SIGN_IN}/callback?error=x&error_description=Call-us"), 401).await;
    assert!(!made_up.contains("refused the sign-in"));
    assert!(scene.token_endpoint.take().is_empty());

    scene.give_tokens("another", &[], "first");
    assert_holds(&browser.page(&callback(&asked), 401).await, &["another audience", "--oidc-scope"]);
    scene.give_tokens("sandur", &[], "first");
    assert_leads_to(&browser.get(&callback(&asked)).await, WAREHOUSES);
    assert_holds(&browser.page(WAREHOUSES, 200).await, &["user-1 at "]);

    let exchange = scene.token_endpoint.take().pop().unwrap();
    let form = form_of(&exchange);
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
    assert_eq!(challenge, asked["code_challenge"]);
    assert_eq!((form["code"].as_str(), &form["redirect_uri"]), ("the-code", &asked["redirect_uri"]));
    let basic = format!("Basic {}", BASE64_STANDARD.encode("console:hunter2"));
    assert_eq!(exchange.headers["authorization"], basic.as_str());
    assert!(!server.log().contains("the-code") && !server.log().contains("hunter2"));
}

#[tokio::test]
async fn a_token_is_renewed_once_and_brings_new_roles_and_only_the_providers_refusal_ends_the_session() {
    let scene = Scene::new().await;
    let server = scene.server("first").await;
    server.create_namespace(&["ns"]).await;
    server.create_table("t").await;
    server.post(ROLES, json!({"name": "readers"})).await.ok();
    grant(&server, "readers", "read", on_table("t")).await;
    scene.give_tokens("first", &["readers"], "first-refresh");
    let (mut browser, asked) = leave_for_provider(&server).await;
    assert_leads_to(&browser.get(&callback(&asked)).await, WAREHOUSES);
    browser.page(TABLE, 200).await;

    let later = scene.server("second").await;
    scene.refuse(StatusCode::BAD_GATEWAY);
    browser.at(&later.url).page(TABLE, 503).await;
    scene.give_tokens("second", &[], "second-refresh");
    scene.token_endpoint.take();
    let mut tabs = vec![browser.at(&later.url); 4];
    join_all(tabs.iter_mut().map(|tab| tab.page(TABLE, 404))).await;
    let renewals: Vec<_> = scene.token_endpoint.take().iter().map(form_of).collect();
    assert_eq!(renewals.len(), 1);
    assert_eq!(renewals[0]["refresh_token"], "first-refresh");

    scene.refuse(StatusCode::BAD_REQUEST);
    assert!(!browser.is_signed_in().await);
    assert_eq!(form_of(&scene.token_endpoint.take()[0])["refresh_token"], "second-refresh");
    assert!(!browser.at(&later.url).is_signed_in().await);
}
