use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures::StreamExt;
use http::StatusCode;
use sandur_core::clock::{HOUR_MS, format_ms, now_ms};
use serde_json::json;

use super::*;

const EMPTY_LIST: &str = "<ListBucketResult></ListBucketResult>";

pub(super) fn with_keys(endpoint: &str) -> Value {
    json!({"url": "s3://b", "s3": {"endpoint": endpoint, "access-key-id": "id", "secret-access-key": "hunter2"}})
}

pub(super) async fn sts(lifetime_ms: i64) -> Mock {
    Mock::start(move |_| {
        format!(
            r#"<AssumeRoleResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleResult>
            <Credentials><AccessKeyId>ASIA</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
            <SessionToken>t</SessionToken><Expiration>{}</Expiration></Credentials>
            </AssumeRoleResult></AssumeRoleResponse>"#,
            format_ms(now_ms() + lifetime_ms)
        )
    })
    .await
}

fn policy(request: &Seen) -> Value {
    serde_json::from_str::<Value>(&request.form()["Policy"]).unwrap()["Statement"].take()
}

#[test]
fn settings_win_over_variables_and_specific_variables_over_general_ones() {
    let variables = [
        ("AWS_ENDPOINT_URL", "http://general.test"),
        ("AWS_ENDPOINT_URL_S3", "http://specific.test/"),
        ("AWS_DEFAULT_REGION", "general"),
        ("AWS_REGION", "specific"),
        ("AWS_SESSION_TOKEN", ""),
    ];
    let found = |s3: Value| {
        let connection = open_in(json!({"url": "s3://b", "s3": s3}), &variables).unwrap();
        ["s3.endpoint", "client.region", "s3.path-style-access"]
            .map(|name| connection.engine_config().get(name).cloned().unwrap_or_default())
    };
    assert_eq!(found(json!({})), ["http://specific.test/", "specific", "true"]);
    assert_eq!(
        found(json!({"endpoint": "https://own.test", "region": "own", "path-style": false})),
        ["https://own.test/", "own", "false"]
    );
    assert_eq!(found(json!({"access-key-id": "a", "secret-access-key": "b"})), ["", "us-east-1", "false"]);
}

/// duckdb-iceberg's `ParseConfigOptions` sets `use_ssl` to the opposite of `s3.path-style-access`, and turns it on
/// again only for an `https://` endpoint.
#[test]
fn an_aws_bucket_in_path_style_comes_with_an_https_endpoint() {
    let connection = open(json!({"url": "s3://a.b", "s3": {"region": "eu-west-1"}}));
    assert_eq!(connection.engine_config()["s3.path-style-access"], "true");
    assert_eq!(connection.engine_config()["s3.endpoint"], "https://s3.eu-west-1.amazonaws.com/");
}

#[test]
fn malformed_settings_are_refused_without_repeating_them() {
    for endpoint in ["minio:9000", "ftp://h", "https://u:hunter2@h", "https://h/?sig=hunter2"] {
        let written = json!({"name": "n", "url": "s3://b", "s3": {"endpoint": endpoint}});
        let error = serde_json::from_value::<ConnectionSettings>(written).unwrap_err().to_string();
        assert!(error.contains("endpoint") && !error.contains("hunter2"), "{error}");
    }
    for s3 in [
        json!({"region": "evil.test/"}),
        json!({"access-key-id": "a"}),
        json!({"access-key-id": "a", "secret-access-key": "b", "session-token": "hunter2\n"}),
        json!({"endpoint": "http://127.0.0.1:9000", "path-style": false}),
    ] {
        let error = open_in(json!({"url": "s3://b", "s3": s3}), &[]).unwrap_err();
        assert!(!error.message().contains("hunter2"), "{error}");
    }
}

#[test]
fn an_edit_keeps_a_secret_only_for_the_same_endpoint() {
    let mut stored = with_keys("https://one.test");
    stored["s3"]["session-token"] = "hunter2".into();
    let stored = settings(stored);
    let shown = serde_json::to_value(stored.without_secrets()).unwrap();
    assert!(!format!("{shown} {stored:?}").contains("hunter2"));

    let edited = |field: &str, value: &str| {
        let mut edit = shown.clone();
        edit["s3"][field] = value.into();
        let mut edit = settings(edit);
        edit.keep_secrets_of(&stored);
        serde_json::to_string(&edit).unwrap().matches("hunter2").count()
    };
    assert_eq!(edited("region", "eu-west-1"), 2);
    assert_eq!(edited("endpoint", "https://two.test"), 0);
    assert_eq!(edited("sts-endpoint", "https://two.test"), 0);
    assert_eq!(edited("access-key-id", "other"), 0);
}

#[tokio::test]
async fn a_session_token_is_sent_but_never_repeated_from_an_error() {
    let store = Mock::start(|request| {
        let token = request.header("x-amz-security-token");
        let body = format!("<Error><Code>ExpiredToken</Code><Token-0>{token}</Token-0></Error>");
        (StatusCode::BAD_REQUEST, body)
    })
    .await;
    let variables = [
        ("AWS_ENDPOINT_URL", store.url.as_str()),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_SESSION_TOKEN", "hunter2"),
    ];
    let error = open_in(json!({"url": "s3://b"}), &variables).unwrap().test().await.unwrap_err();
    assert_eq!(store.seen()[0].header("x-amz-security-token"), "hunter2");
    assert!(error.message().contains("ExpiredToken") && !error.message().contains("hunter2"), "{error}");
}

#[tokio::test]
async fn the_machines_role_is_used_unless_the_metadata_service_is_disabled() {
    let mock = Mock::start(|request| match request.path.as_str() {
        "/latest/api/token" => "token".to_owned(),
        "/latest/meta-data/iam/security-credentials/" => "role".to_owned(),
        "/latest/meta-data/iam/security-credentials/role" => json!({
            "AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "t",
            "Expiration": format_ms(now_ms() + HOUR_MS),
        })
        .to_string(),
        _ => EMPTY_LIST.to_owned(),
    })
    .await;
    let connect = |disabled| {
        let variables = [
            ("AWS_ENDPOINT_URL", mock.url.as_str()),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &mock.url),
            ("AWS_EC2_METADATA_DISABLED", disabled),
        ];
        open_in(json!({"url": "s3://b"}), &variables).unwrap()
    };
    assert!(connect("true").test().await.unwrap_err().message().contains("no S3 credentials"));
    assert!(mock.seen().is_empty());
    connect("false").test().await.unwrap();
    assert!(mock.seen().pop().unwrap().header("authorization").contains("Credential=ROLE/"));
}

#[tokio::test]
async fn a_download_may_outlast_the_timeout_but_not_fall_silent() {
    let store = Mock::start(|request| {
        let drip = futures::stream::iter(0..15).then(|_| async {
            tokio::time::sleep(Duration::from_millis(150)).await;
            Ok::<_, Infallible>("x")
        });
        let body = match request.path.as_str() {
            "/b/slow" => Body::from_stream(drip),
            _ => Body::from_stream(drip.take(1).chain(futures::stream::pending())),
        };
        let modified = ("last-modified", "Tue, 01 Jul 2025 00:00:00 GMT");
        ([("content-length", "15"), ("etag", "\"e\""), modified], body)
    })
    .await;
    let mut json = with_keys(&store.url);
    json["timeout-seconds"] = 2.into();
    let (connection, slow, hung) = (open(json), at("s3://b/slow"), at("s3://b/hung"));
    let (slow, hung) = tokio::join!(connection.store().get(&slow, 99), connection.store().get(&hung, 99));
    assert_eq!(slow.unwrap().len(), 15);
    assert!(hung.unwrap_err().message().contains("no answer within 2 s"));
}

#[tokio::test]
async fn a_store_that_never_answers_times_out() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut json = with_keys(&format!("http://{}", silent.local_addr().unwrap()));
    json["timeout-seconds"] = 1.into();
    let error = open(json).store().put(&at("s3://b/f"), "x".into()).await.unwrap_err();
    assert!(error.is_transient() && error.message().contains("no answer within 1 s"), "{error}");
}

#[tokio::test]
async fn one_session_covers_folders_of_two_connections_with_the_same_keys() {
    let sts = sts(HOUR_MS).await;
    let mut other = with_keys(&sts.url);
    other["url"] = "s3://c/w".into();
    let mut both = scope(&open(with_keys(&sts.url)), &[("s3://b/a/b", false), ("s3://b/a/b/in", false)]);
    both.add(&open(other.clone()), &at("s3://c/w/it's \"é\""), true).unwrap();

    assert_eq!(both.vend().await.unwrap().config["s3.access-key-id"].expose(), "ASIA");
    assert_eq!(both.prefix(), "s3://");
    let statements = policy(&sts.seen()[0]);
    assert_eq!(statements[0]["Condition"], json!({"StringLike": {"s3:prefix": ["a/b/*"]}}));
    assert_eq!(
        statements[2],
        json!({"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::b/a/b/*"]})
    );
    assert_eq!(statements[3]["Resource"], json!(["arn:aws:s3:::c/w/it's \"é\"/*"]));
    assert_eq!(statements.as_array().unwrap().len(), 4);

    other["s3"]["access-key-id"] = "another".into();
    both.add(&open(other), &at("s3://c/w/x"), false).unwrap();
    assert!(both.vend().await.unwrap_err().message().contains("sign in differently"));
}

#[tokio::test]
async fn wildcards_in_a_name_are_escaped_for_aws_and_refused_elsewhere() {
    let sts = sts(HOUR_MS).await;
    let amazon = open(json!({"url": "s3://b", "s3": {
        "access-key-id": "id", "secret-access-key": "s", "sts-endpoint": sts.url,
        "role-arn": "arn:aws-us-gov:iam::1:role/r", "external-id": "x",
    }}));
    scope(&amazon, &[("s3://b/*?${aws:userid}", false)]).vend().await.unwrap();
    let request = &sts.seen()[0];
    assert_eq!(policy(request)[1]["Resource"], json!(["arn:aws-us-gov:s3:::b/${*}${?}${$}{aws:userid}/*"]));
    assert_eq!(request.form()["ExternalId"], "x");
    assert!(request.header("authorization").contains("/us-east-1/sts/aws4_request"));

    for folder in ["s3://b/t*", "s3://b/t?", "s3://b/${x}"] {
        let error = scope(&open(with_keys(&sts.url)), &[(folder, false)]).vend().await.unwrap_err();
        assert_eq!(error.code(), Some("no-credentials"));
    }
    assert_eq!(sts.seen().len(), 1);
}

/// Its tokens are JWTs with the policy in `claim`. A key's id says whether that policy denies the admin API.
async fn sts_with_jwts(claim: &'static str) -> Mock {
    Mock::start(move |request| {
        let policy = request.form()["Policy"].clone();
        let id = if policy.contains("admin:") { "CONFINED" } else { "PLAIN" };
        let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({claim: policy}).to_string());
        format!(
            "<R><AssumeRoleResult><Credentials><AccessKeyId>{id}</AccessKeyId><SecretAccessKey>s\
             </SecretAccessKey><SessionToken>e30.{claims}.c2ln</SessionToken>\
             <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></R>"
        )
    })
    .await
}

#[tokio::test]
async fn only_minio_is_asked_to_deny_its_admin_api() {
    // The second claim is SeaweedFS's.
    for (claim, key_id, requests) in [("sessionPolicy", "CONFINED", 3), ("spol", "PLAIN", 2)] {
        let sts = sts_with_jwts(claim).await;
        let connection = open(with_keys(&sts.url));
        for folder in ["s3://b/t", "s3://b/u"] {
            let credential = scope(&connection, &[(folder, false)]).vend().await.unwrap();
            assert_eq!(credential.config["s3.access-key-id"].expose(), key_id);
        }
        assert_eq!(sts.seen().len(), requests);
    }
}

#[tokio::test]
async fn a_policy_without_room_for_that_denial_gives_no_credential() {
    let sts = sts_with_jwts("sessionPolicy").await;
    let folder = format!("s3://b/{}t", "abcdefghi/".repeat(88));
    let error = scope(&open(with_keys(&sts.url)), &[(folder.as_str(), false)]).vend().await.unwrap_err();
    assert!(error.message().contains("STS takes 2048"), "{error}");
    assert_eq!(sts.seen().len(), 1, "the policy fits without the denial");
}

#[tokio::test]
async fn a_read_only_connection_never_vends_a_write() {
    let sts = sts(HOUR_MS).await;
    let mut json = with_keys(&sts.url);
    json["read-only"] = true.into();
    scope(&open(json), &[("s3://b/t", true)]).vend().await.unwrap();
    assert!(!sts.seen()[0].form()["Policy"].contains("PutObject"));
}

#[tokio::test]
async fn a_session_is_reused_only_while_young_and_for_the_same_access() {
    for (lifetime_ms, requests) in [(HOUR_MS, 2), (0, 4)] {
        let sts = sts(lifetime_ms).await;
        let connection = open(with_keys(&sts.url));
        for writable in [true, false, true, false] {
            scope(&connection, &[("s3://b/t", writable)]).vend().await.unwrap();
        }
        assert_eq!(sts.seen().len(), requests);
    }
}

#[tokio::test]
async fn a_store_without_sts_gives_a_reason_and_a_remedy() {
    let store =
        Mock::start(|_| (StatusCode::NOT_IMPLEMENTED, "<Error><Code>NotImplemented</Code></Error>")).await;
    let error = scope(&open(with_keys(&store.url)), &[("s3://b/t", true)]).vend().await.unwrap_err();
    assert_eq!(error.code(), Some("no-credentials"));
    assert!(error.message().contains("NotImplemented") && error.message().contains("`s3.sts`"), "{error}");
}
