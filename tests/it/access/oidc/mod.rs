//! Tokens from OpenID Connect providers, against a mock on loopback.

use std::sync::{Arc, Mutex};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::response::{IntoResponse, Redirect};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::*;
use crate::unity::{UNITY, credentials};

mod console;
mod providers;

struct Key {
    id: &'static str,
    private: EncodingKey,
}

impl Key {
    fn new(id: &'static str) -> Self {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        Self { id, private: EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref()) }
    }

    fn public(&self) -> Jwk {
        let mut jwk = Jwk::from_encoding_key(&self.private, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.to_owned());
        jwk
    }

    fn header(&self) -> Header {
        Header { kid: Some(self.id.to_owned()), ..Header::new(Algorithm::ES256) }
    }

    fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&self.header(), claims, &self.private).unwrap()
    }
}

#[derive(Default)]
struct Published {
    /// By path. A string redirects.
    documents: Value,
    requests: usize,
}

struct Provider {
    issuer: String,
    published: Arc<Mutex<Published>>,
}

const DISCOVERY: &str = "/.well-known/openid-configuration";

impl Provider {
    async fn start(key: &Key) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider =
            Self { issuer: format!("http://{}", listener.local_addr().unwrap()), published: Arc::default() };
        let published = provider.published.clone();
        let serve = async move |uri: http::Uri| {
            let mut published = published.lock().unwrap();
            published.requests += 1;
            match &published.documents[uri.path()] {
                Value::String(elsewhere) => Redirect::temporary(elsewhere).into_response(),
                document => axum::Json(document).into_response(),
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        provider.publish(DISCOVERY, json!({"issuer": provider.issuer, "jwks_uri": provider.keys_url()}));
        provider.publish("/keys", json!({"keys": [{"kty": "unheard-of"}, key.public()]}));
        provider
    }

    fn keys_url(&self) -> String {
        format!("{}/keys", self.issuer)
    }

    fn publish(&self, path: &str, document: Value) {
        self.published.lock().unwrap().documents[path] = document;
    }

    fn requests(&self) -> usize {
        self.published.lock().unwrap().requests
    }

    /// Valid claims, with `changes`; `null` leaves a claim out.
    fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({"iss": self.issuer, "aud": ["other", "sandur"], "sub": "user-1", "exp": now() + 600});
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }
}

fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

async fn trusting(providers: &[&Provider]) -> Server {
    trusting_with(providers, &[]).await
}

async fn trusting_with(providers: &[&Provider], flags: &[&str]) -> Server {
    let issuers: Vec<_> = providers.iter().map(|provider| provider.issuer.as_str()).collect();
    let site = Site::new().await;
    let mut command = site.serve();
    command.args(flags);
    command.env("SANDUR_OIDC_ISSUER", issuers.join(",")).args([
        "--oidc-audience",
        "sandur",
        "--oidc-algorithm",
        "ES256",
    ]);
    site.start_with(command.args([
        "--oidc-roles-claim",
        "realm_access.roles",
        "--oidc-admin-role",
        "Data Admins",
    ]))
    .await
}

#[tokio::test]
async fn the_configured_claim_gives_roles_with_or_without_a_subject() {
    let key = Key::new("one");
    let provider = Provider::start(&key).await;
    let server = trusting(&[&provider]).await;
    server.create_namespace(&["ns"]).await;
    let table = server.create_table("t").await;
    server.post(ROLES, json!({"name": "readers"})).await.ok();
    grant(&server, "readers", "read", on_table("t")).await;
    let token = |sub: Value, roles: Value| {
        key.sign(&provider.claims(json!({"sub": sub, "realm_access": {"roles": roles}})))
    };

    for sub in [json!("user-1"), Value::Null] {
        let reader = server.with_token(&token(sub.clone(), json!(["offline_access", "readers", "a\0b"])));
        reader.get(&table).await.ok();
        reader.delete(&table).await.fails(403, &provider.issuer);
        server
            .with_token(&token(sub, json!(["x,readers", "admin"])))
            .get(&table)
            .await
            .fails(404, "not exist");
    }
    server.with_token(&token(json!("admin"), json!([]))).get(CLIENTS).await.fails(403, "administrator");
    let admin = token(json!("user-2"), json!(["Data Admins"]));
    server.with_token(&admin).get(CLIENTS).await.ok();
    assert_eq!(
        exchange(&server.anonymous(), &admin).await.ok()["access_token"],
        admin,
        "never a longer-lived token"
    );
    assert_eq!(provider.requests(), 2, "keys are cached");
}

#[tokio::test]
async fn a_table_key_ends_with_the_providers_token() {
    let key = Key::new("one");
    let provider = Provider::start(&key).await;
    let server = trusting(&[&provider]).await;
    server.create_namespace(&["ns"]).await;
    server.create_table("t").await;
    let id = server.get(&format!("{UNITY}/tables/default.ns.t")).await.ok()["table_id"].take();
    let exp = now() + 120;
    let claims = provider.claims(json!({"exp": exp, "realm_access": {"roles": ["Data Admins"]}}));
    let table_key = credentials(&server.with_token(&key.sign(&claims)), &id).await.ok();
    assert_eq!(table_key["expiration_time"], (exp + 30) * 1000, "with the allowance for clocks");
}

#[tokio::test]
async fn a_token_that_is_wrong_in_any_way_is_refused_and_leads_nowhere() {
    let (key, second_key, rogue_key) = (Key::new("one"), Key::new("one"), Key::new("one"));
    let (provider, second, rogue) =
        tokio::join!(Provider::start(&key), Provider::start(&second_key), Provider::start(&rogue_key));
    let server = trusting(&[&provider, &second]).await;
    let valid = provider.claims(json!({}));
    server.with_token(&key.sign(&valid)).get(CONFIG).await.ok();
    server.with_token(&second_key.sign(&second.claims(json!({})))).get(CONFIG).await.ok();

    let changed = |changes| key.sign(&provider.claims(changes));
    let pointing = Header {
        jku: Some(rogue.keys_url()),
        x5u: Some(rogue.keys_url()),
        jwk: Some(rogue_key.public()),
        ..key.header()
    };
    let public_as_secret = EncodingKey::from_secret(json!(key.public()).to_string().as_bytes()).unwrap();
    for (token, cause) in [
        (changed(json!({"exp": now() - 120})), "expired"),
        (changed(json!({"exp": null})), "no `exp`"),
        (changed(json!({"nbf": now() + 300})), "not valid yet"),
        (changed(json!({"aud": "other"})), "another audience"),
        (changed(json!({"aud": null})), "no `aud`"),
        (changed(json!({"iss": format!("{}/", provider.issuer)})), "not a trusted one"),
        (changed(json!({"iss": [provider.issuer]})), "not valid"),
        (rogue_key.sign(&rogue.claims(json!({}))), "not a trusted one"),
        (second_key.sign(&valid), "not valid"),
        (jsonwebtoken::encode(&pointing, &valid, &rogue_key.private).unwrap(), "not valid"),
        (jsonwebtoken::encode(&Header::new(Algorithm::HS256), &valid, &public_as_secret).unwrap(), "HS256"),
    ] {
        server.with_token(&token).get(CONFIG).await.fails(401, cause);
    }
    assert_eq!(rogue.requests(), 0);
}

#[tokio::test]
async fn a_rotated_key_is_picked_up_and_unknown_ids_do_not_flood_the_provider() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let provider = Provider::start(&old).await;
    let server = trusting(&[&provider]).await;
    let [with_old, with_new] =
        [&old, &new].map(|key| server.with_token(&key.sign(&provider.claims(json!({})))));
    with_old.get(CONFIG).await.ok();

    provider.publish("/keys", json!({"keys": [new.public()]}));
    eventually("the new key works", async || with_new.get(CONFIG).await.status == 200).await;
    assert_eq!(provider.requests(), 4, "all those tries caused one more fetch");
    with_old.get(CONFIG).await.fails(401, "not valid");
}

#[tokio::test]
async fn a_provider_that_redirects_or_misnames_itself_is_not_believed() {
    let key = Key::new("one");
    let (redirecting, misnamed, elsewhere) =
        tokio::join!(Provider::start(&key), Provider::start(&key), Provider::start(&key));
    redirecting.publish("/keys", json!(elsewhere.keys_url()));
    misnamed.publish(DISCOVERY, json!({"issuer": elsewhere.issuer, "jwks_uri": elsewhere.keys_url()}));
    let server = trusting(&[&redirecting, &misnamed]).await;
    for provider in [&redirecting, &misnamed] {
        server
            .with_token(&key.sign(&provider.claims(json!({}))))
            .get(CONFIG)
            .await
            .fails(503, "signing keys");
    }
    assert_eq!(elsewhere.requests(), 0);
    assert!(server.log().contains("307") && server.log().contains("calls itself"));
}
