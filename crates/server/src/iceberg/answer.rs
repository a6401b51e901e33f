//! Answers that carry metadata. Its cached bytes go out as they are, plain or compressed, never copied.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use sandur_catalog::{Document, Loaded};
use sandur_core::error::{Error, Result};
use sandur_state::access::Call;
use serde_json::{Map, Value, json};

use super::delegation::{self, RequestedAccess};
use crate::audit::GaveCredentials;
use crate::{App, COMPRESS_ABOVE_BYTES};

/// What comes before the metadata, unless that has credentials.
const USUAL_OPENING_BYTES: usize = 512;
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// A final, stored deflate block that holds `}`.
const CLOSING_BLOCK: [u8; 6] = [1, 1, 0, 0xfe, 0xff, b'}'];

/// The answer to a load: the metadata, and what an engine needs to reach its files.
pub(super) async fn loaded(
    app: &App,
    call: &Call,
    warehouse: &str,
    headers: &HeaderMap,
    loaded: &Loaded,
) -> Result<Response> {
    let wanted = RequestedAccess::of(headers, &loaded.entry);
    let fields = delegation::fields(app, call, warehouse, &loaded.entry, wanted).await?;
    let mut response = with_metadata(headers, &loaded.document, fields).await?;
    if wanted.any() {
        response.headers_mut().extend([delegation::NO_STORE]);
    }
    Ok(response)
}

/// As [`loaded`], once a create, register or commit has taken effect.
pub(super) async fn changed(
    app: &App,
    call: &Call,
    warehouse: &str,
    headers: &HeaderMap,
    made: &Loaded,
) -> Result<Response> {
    loaded(app, call, warehouse, headers, made).await.map_err(Error::after_change)
}

/// 304, if the request shows that its sender has `document`.
pub(super) fn not_modified(headers: &HeaderMap, document: &Document) -> Option<Response> {
    let listed = headers.get_all(header::IF_NONE_MATCH).iter().filter_map(|value| value.to_str().ok());
    let mut tags = listed
        .flat_map(|list| list.split(','))
        .map(|tag| tag.trim().trim_start_matches("W/").trim_matches('"'));
    let has_it = tags.any(|tag| tag == document.tag || tag == "*");
    has_it.then(|| (StatusCode::NOT_MODIFIED, [(header::ETAG, etag(document))]).into_response())
}

fn etag(document: &Document) -> String {
    format!("\"{}\"", document.tag)
}

/// A JSON object of `fields`, `metadata-location` and `metadata`.
pub(super) async fn with_metadata(
    headers: &HeaderMap,
    document: &Document,
    mut fields: Map<String, Value>,
) -> Result<Response> {
    if let Some(location) = &document.location {
        fields.insert("metadata-location".to_owned(), json!(location));
    }
    fields.insert("metadata".to_owned(), Value::Null);
    let mut opening = Vec::with_capacity(USUAL_OPENING_BYTES);
    serde_json::to_writer(&mut opening, &fields).map_err(Error::internal)?;
    opening.truncate(opening.len() - "null}".len());
    let compress = document.json.len() > COMPRESS_ABOVE_BYTES.into() && accepts_gzip(headers);
    let chunks = if compress {
        gzip(&opening, document).await?
    } else {
        [opening.into(), document.json.clone(), "}".into()]
    };
    let length: usize = chunks.iter().map(Bytes::len).sum();
    let body = Body::from_stream(futures::stream::iter(chunks.map(Ok::<_, Infallible>)));
    let mut response = ([(header::ETAG, etag(document))], body).into_response();
    if fields.contains_key("storage-credentials") {
        response.extensions_mut().insert(GaveCredentials);
    }
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CONTENT_LENGTH, length.into());
    headers.insert(header::VARY, HeaderValue::from_static("accept-encoding"));
    if compress {
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok(response)
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let listed = headers.get_all(header::ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    listed.flat_map(|list| list.split(',')).any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, "q=1"));
        let weight = weight.trim().trim_start_matches("q=").parse::<f32>();
        name.trim().eq_ignore_ascii_case("gzip") && weight.is_ok_and(|weight| weight > 0.0)
    })
}

/// One gzip member: `opening` in stored blocks, the document's own compressed blocks, then the closing brace.
async fn gzip(opening: &[u8], document: &Document) -> Result<[Bytes; 3]> {
    let (blocks, crc_of_json) = document.deflated().await?;
    let mut head = GZIP_HEADER.to_vec();
    for part in opening.chunks(u16::MAX.into()) {
        let length = part.len() as u16;
        head.extend([&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), part].concat());
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(opening);
    crc.combine(crc_of_json);
    crc.update(b"}");
    let length = (opening.len() + document.json.len() + 1) as u32;
    let tail = [&CLOSING_BLOCK[..], &crc.finalize().to_le_bytes(), &length.to_le_bytes()].concat();
    Ok([head.into(), blocks.clone(), tail.into()])
}
