//! What real stores answer that a plain mock doesn't: odd keys, throttling, denials and conflicts.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use http::StatusCode;
use sandur_core::error::ErrorKind;
use serde_json::json;
use tokio::time::Instant;

use super::s3::with_keys;
use super::*;

const AZURE: &str = "abfss://c@acct.dfs.core.windows.net";
/// As XML. S3's guide, "Naming Amazon S3 objects", allows any UTF-8 in a key.
const ODD_KEYS: [&str; 10] = [
    "lake/Icon&#13;",
    "lake/a&#x1;b",
    "lake/a&#0;b",
    "lake/./a",
    "lake/../a",
    "/lake/a",
    "lake/folder/",
    "lake/",
    "lake/a\u{ffff}",
    "lake/\u{fffe}/a",
];
const PLAIN_KEYS: [&str; 3] = ["lake/a", "lake/b &amp; %2F ", "lake/z/é"];

fn error(status: u16, code: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), format!("<Error><Code>{code}</Code></Error>")).into_response()
}

fn stored() -> Response {
    [("etag", "\"1\"")].into_response()
}

/// Gives `answer` the number of each request.
async fn counting(answer: impl Fn(usize, &Seen) -> Response + Clone + Send + Sync + 'static) -> Mock {
    let count = Arc::new(AtomicUsize::new(0));
    Mock::start(move |request| answer(count.fetch_add(1, Ordering::Relaxed), request)).await
}

fn azure_at(mock: &Mock) -> Arc<Connection> {
    open(json!({"url": AZURE, "azure": {"endpoint": mock.url, "sas-token": "sig=x"}}))
}

#[tokio::test]
async fn odd_keys_are_left_out_of_listings_and_fail_none() {
    let keys = || ODD_KEYS.iter().chain(&PLAIN_KEYS).chain(&["lake//export.csv"]);
    let folders = ["lake//", "lake/../", "lake/&#10;/", "lake/z/"];
    let s3 = Mock::start(move |_| {
        let facts = "<Size>1</Size><LastModified>2024-01-01T00:00:00Z</LastModified>";
        let files: String =
            keys().map(|key| format!("<Contents><Key>{key}</Key>{facts}</Contents>")).collect();
        let folders = folders.map(|key| format!("<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"));
        format!("<ListBucketResult><Prefix>lake/</Prefix>{files}{}</ListBucketResult>", folders.concat())
    })
    .await;
    // Azure starts with a byte-order mark, and marks a name that it had to encode.
    let azure = Mock::start(move |_| {
        let facts = "<Properties><Last-Modified>Mon, 01 Jan 2024 00:00:00 GMT</Last-Modified>\
                     <Content-Length>1</Content-Length><Content-Type>a/b</Content-Type></Properties>";
        let files: String = keys().map(|key| format!("<Blob><Name>{key}</Name>{facts}</Blob>")).collect();
        let encoded = format!("<Blob><Name Encoded=\"true\">lake/a%EF%BF%BE</Name>{facts}</Blob>");
        let folders = folders.map(|key| format!("<BlobPrefix><Name>{key}</Name></BlobPrefix>")).concat();
        format!("\u{feff}<EnumerationResults><Blobs>{files}{encoded}{folders}</Blobs></EnumerationResults>")
    })
    .await;
    for connection in [open(with_keys(&s3.url)), azure_at(&azure)] {
        connection.test().await.unwrap();
        let lake = connection.url().join("lake").unwrap();
        // A table may have a file with an empty segment.
        let expected = ["lake/a", "lake/b & %2F ", "lake/z/é", "lake//export.csv"];
        let files: Vec<_> = connection.store().list(&lake).try_collect().await.unwrap();
        assert_eq!(files.iter().map(|file| file.location.key()).collect::<Vec<_>>(), expected);
        let listing = connection.store().list_folder(&lake).await.unwrap();
        assert_eq!(listing.folders, [lake.join("z").unwrap()]);
        assert_eq!(listing.files.len(), expected.len());
        assert!(listing.has_marker);
    }
}

#[tokio::test]
async fn a_local_file_is_listed_under_its_own_name_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["Icon\r", "a\u{ffff}"] {
        std::fs::write(folder.path().join(name), "x").unwrap();
    }
    let folder = crate::Location::from_local_path(folder.path()).unwrap();
    let files: Vec<_> = crate::Store::local(&folder).unwrap().list(&folder).try_collect().await.unwrap();
    assert_eq!(files.iter().map(|file| file.location.name()).collect::<Vec<_>>(), ["a\u{ffff}"]);
}

/// STS answers `400 Throttling`, which botocore's `ThrottledRetryableChecker` lists.
#[tokio::test]
async fn a_throttled_sts_is_asked_again() {
    let sts = counting(|number, _| match number {
        0 | 1 => error(400, "Throttling"),
        _ => "<R><AssumeRoleResult><Credentials><AccessKeyId>ASIA</AccessKeyId><SecretAccessKey>s\
              </SecretAccessKey><SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
              </Credentials></AssumeRoleResult></R>"
            .into_response(),
    })
    .await;
    scope(&open(with_keys(&sts.url)), &[("s3://b/t", true)]).vend().await.unwrap();
    assert_eq!(sts.seen().len(), 3);
}

/// See aws/containers-roadmap 2413: session tags use up the room of a policy that is within its own limit.
#[tokio::test]
async fn a_policy_that_is_too_large_once_packed_is_not_blamed_on_the_store() {
    let sts = Mock::start(|_| error(400, "PackedPolicyTooLarge")).await;
    let refusal = scope(&open(with_keys(&sts.url)), &[("s3://b/t", true)]).vend().await.unwrap_err();
    assert_eq!(refusal.code(), Some("no-credentials"));
    assert!(
        refusal.message().contains("shorter folders") && !refusal.message().contains("no STS"),
        "{refusal}"
    );
}

#[tokio::test]
async fn slow_down_is_waited_out_until_the_timeout() {
    // More often than a failure is retried.
    let store = counting(|number, _| if number < 6 { error(503, "SlowDown") } else { stored() }).await;
    open(with_keys(&store.url)).store().put(&at("s3://b/f"), "x".into()).await.unwrap();

    let store = Mock::start(|_| error(503, "SlowDown")).await;
    let mut json = with_keys(&store.url);
    json["timeout-seconds"] = 1.into();
    let failure = open(json).store().put(&at("s3://b/f"), "x".into()).await.unwrap_err();
    assert!(failure.is_transient() && failure.message().contains("SlowDown"), "{failure}");
}

#[tokio::test]
async fn a_denied_commit_certainly_failed_unless_an_earlier_attempt_is_in_doubt() {
    // The probe takes three requests.
    for (first_attempt, expected) in [(403, ErrorKind::Unavailable), (504, ErrorKind::CommitStateUnknown)] {
        let store = counting(move |number, request| match (number, request.method.as_str()) {
            (0, _) => stored(),
            (1, _) => error(412, "PreconditionFailed"),
            (2, _) => "<DeleteResult><Deleted><Key>k</Key></Deleted></DeleteResult>".into_response(),
            (3, _) => error(first_attempt, "AccessDenied"),
            (_, "GET") => error(404, "NoSuchKey"),
            _ => error(403, "AccessDenied"),
        })
        .await;
        let connection = open(with_keys(&store.url));
        let deadline = Instant::now() + Duration::from_secs(60);
        let failure =
            connection.store().create_exclusively(&at("s3://b/f"), "x".into(), deadline).await.unwrap_err();
        assert_eq!(failure.kind(), expected, "{failure}");
        assert!(failure.message().contains("permission"), "{failure}");
        assert_eq!(failure.message().contains("nothing was written"), first_attempt == 403, "{failure}");
    }
}

/// The codes are in "Blob Storage error codes" and in S3's "Error responses".
#[tokio::test]
async fn only_a_conditional_write_takes_a_conflict_for_an_existing_file() {
    let azure = Mock::start(|_| error(409, "BlobArchived")).await;
    let s3 = Mock::start(|_| error(403, "InvalidObjectState")).await;
    for connection in [azure_at(&azure), open(with_keys(&s3.url))] {
        let failure = connection.store().get(&connection.url().join("f").unwrap(), 9).await.unwrap_err();
        assert!(failure.is_transient() && failure.message().contains("is archived"), "{failure}");
    }
    let leased = Mock::start(|_| error(409, "BlobImmutableDueToPolicy")).await;
    let failure = azure_at(&leased).store().put(&at(AZURE).join("f").unwrap(), "x".into()).await.unwrap_err();
    assert!(failure.is_transient() && !failure.message().contains("already exists"), "{failure}");
}

#[tokio::test]
async fn a_delete_is_sent_again_when_its_connection_is_reset() {
    let store = Mock::start(|_| "<DeleteResult><Deleted><Key>k</Key></Deleted></DeleteResult>").await;
    let address = store.url.trim_start_matches("http://").to_owned();
    let front = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let connection = open(with_keys(&format!("http://{}", front.local_addr().unwrap())));
    tokio::spawn(async move {
        // A socket that is closed with unread bytes resets its connection.
        let (first, _) = front.accept().await.unwrap();
        first.peek(&mut [0]).await.unwrap();
        drop(first);
        let (mut second, _) = front.accept().await.unwrap();
        let mut upstream = tokio::net::TcpStream::connect(address).await.unwrap();
        tokio::io::copy_bidirectional(&mut second, &mut upstream).await.ok();
    });
    connection.store().delete(&at("s3://b/k")).await.unwrap();
    assert_eq!(store.seen().len(), 1);
}
