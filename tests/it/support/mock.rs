//! Servers on loopback that record what they are asked: any catalog, and as much of S3 as imports and conversions use.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use tokio::sync::{Semaphore, watch};

use super::files_in;

#[derive(Clone, Debug)]
pub struct Asked {
    pub method: Method,
    /// As it was sent.
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Asked {
    /// Whether its path, or the prefix that it lists, holds `text`.
    pub fn names(&self, text: &str) -> bool {
        self.path.contains(text) || self.query.get("prefix").is_some_and(|prefix| prefix.contains(text))
    }
}

/// Ends with the test's runtime.
pub struct Mock {
    pub url: String,
    asked: Arc<Mutex<Vec<Asked>>>,
    /// Requests that name this text wait until it changes.
    pub hold: watch::Sender<Option<&'static str>>,
    /// Each answer uses up a permit, in the order of the requests. There are plenty until a test takes them.
    pub answers: Arc<Semaphore>,
}

impl Mock {
    pub async fn start(answer: impl Fn(&Asked) -> Response + Send + Sync + 'static) -> Self {
        Self::start_on("127.0.0.1", answer).await
    }

    pub async fn start_on(host: &str, answer: impl Fn(&Asked) -> Response + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind((host, 0)).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let answers = Arc::new(Semaphore::new(1 << 28));
        let mock =
            Self { url, asked: Arc::default(), hold: watch::Sender::new(None), answers: answers.clone() };
        let (log, held, answer) = (mock.asked.clone(), mock.hold.subscribe(), Arc::new(answer));
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let (log, mut held, answer) = (log.clone(), held.clone(), answer.clone());
            let answers = answers.clone();
            async move {
                let query = serde_urlencoded::from_str(uri.query().unwrap_or_default()).unwrap();
                let asked = Asked { method, path: uri.path().to_owned(), query, headers, body };
                log.lock().unwrap().push(asked.clone());
                let _ = held.wait_for(|text| text.is_none_or(|text| !asked.names(text))).await;
                answers.acquire().await.unwrap().forget();
                answer(&asked)
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        mock
    }

    /// Each folder in `root` is a bucket.
    pub async fn s3(root: PathBuf) -> Self {
        Self::start(move |asked| s3(&root, asked)).await
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Asked> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

pub fn s3(root: &Path, asked: &Asked) -> Response {
    let file = root.join(&*percent_encoding::percent_decode_str(&asked.path[1..]).decode_utf8().unwrap());
    let facts = [("etag", "\"1\""), ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT")];
    if asked.method == Method::PUT {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, &asked.body).unwrap();
        return facts.into_response();
    }
    if asked.query.contains_key("delete") {
        return delete(&file, std::str::from_utf8(&asked.body).unwrap()).into_response();
    }
    if asked.query.contains_key("list-type") {
        return listing(&file, &asked.query).into_response();
    }
    let Ok(content) = std::fs::read(file) else { return StatusCode::NOT_FOUND.into_response() };
    let Some(range) = asked.headers.get("range") else { return (facts, content).into_response() };
    let (size, (start, end)) =
        (content.len(), range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap());
    let (start, end) = match start.parse::<usize>() {
        Ok(start) => (start, end.parse().unwrap_or(size).min(size - 1)),
        Err(_) => (size.saturating_sub(end.parse().unwrap()), size - 1),
    };
    let part = [("content-range", format!("bytes {start}-{end}/{size}"))];
    (StatusCode::PARTIAL_CONTENT, facts, part, content[start..=end].to_vec()).into_response()
}

fn delete(bucket: &Path, request: &str) -> String {
    let mut deleted = String::new();
    for key in request.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap()) {
        let _ = std::fs::remove_file(bucket.join(key));
        deleted.push_str(&format!("<Deleted><Key>{key}</Key></Deleted>"));
    }
    format!("<DeleteResult>{deleted}</DeleteResult>")
}

fn listing(bucket: &Path, query: &HashMap<String, String>) -> String {
    let [prefix, after] = ["prefix", "start-after"].map(|key| query.get(key).map_or("", String::as_str));
    let (mut files, mut folders) = (String::new(), BTreeSet::new());
    for (file, content) in files_in(&bucket.join(prefix)) {
        let (key, size) = (file.strip_prefix(bucket).unwrap().to_str().unwrap(), content.len());
        match key[prefix.len()..].split_once('/').filter(|_| query.contains_key("delimiter")) {
            _ if key <= after => {}
            Some((name, _)) => {
                folders.insert(format!("<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"));
            }
            None => files.push_str(&format!(
                "<Contents><Key>{key}</Key><Size>{size}</Size><ETag>\"1\"</ETag>\
                 <LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            )),
        }
    }
    format!("<ListBucketResult>{files}{}</ListBucketResult>", String::from_iter(folders))
}
