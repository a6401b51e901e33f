//! Reads requests' bodies, each within its limit and all within one budget of memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::{Body, BodyDataStream};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, header};

use crate::error::{Error, ErrorKind, Result};

/// How much of a refused body is read and dropped, so that a client still sending it gets our answer.
const MAX_DRAINED_BYTES: usize = 256 << 20;
/// A body this small isn't counted, so that large ones can't shut out sign-ins and commits.
const UNCOUNTED_BYTES: usize = 64 << 10;

/// Cheap to clone.
#[derive(Clone)]
pub struct BodyMemory {
    free: Arc<AtomicUsize>,
}

/// One body's part of the memory, until it is dropped.
pub(super) struct Room {
    memory: BodyMemory,
    bytes: usize,
}

struct Held {
    content: BytesMut,
    room: Room,
}

impl BodyMemory {
    pub fn new(bytes: usize) -> Self {
        Self { free: Arc::new(bytes.into()) }
    }

    pub(super) fn room(&self) -> Room {
        Room { memory: self.clone(), bytes: 0 }
    }

    /// The body counts until the last part of the result is dropped. `flag` is what sets `limit`.
    pub(super) async fn read(&self, body: Body, limit: usize, flag: Option<&str>) -> Result<Bytes> {
        let (mut chunks, mut held) =
            (body.into_data_stream(), Held { content: BytesMut::new(), room: self.room() });
        let unreadable = |error| Error::invalid(format!("Cannot read the request's body: {error}"));
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            let size = held.content.len() + chunk.len();
            let fits = if size > limit { Err(too_large(limit, flag)) } else { held.room.grow_to(size) };
            if let Err(refusal) = fits {
                drop(held);
                drain(chunks).await;
                return Err(refusal);
            }
            held.content.extend_from_slice(&chunk);
        }
        Ok(if held.room.bytes == 0 { held.content.freeze() } else { Bytes::from_owner(held) })
    }
}

impl Room {
    /// Only bytes that have arrived count, so a client can't take the memory by announcing a length.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let more = bytes.saturating_sub(UNCOUNTED_BYTES).saturating_sub(self.bytes);
        self.memory.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(more)).map_err(|_| {
            Error::unavailable(
                "Other requests' bodies fill the memory for them (--body-memory-bytes); nothing was changed. Try again",
            )
        })?;
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.memory.free.fetch_add(self.bytes, Relaxed);
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

fn too_large(limit: usize, flag: Option<&str>) -> Error {
    let flag = flag.map(|flag| format!(" ({flag})")).unwrap_or_default();
    Error::new(ErrorKind::TooLarge, format!("The request's body is over the limit of {limit} bytes{flag}"))
}

/// An unread body closes the connection unannounced, and the client's next request on it is lost: after a
/// 401, that is the one for a new token. A client that waits for `100 Continue` has sent no body.
pub(super) async fn discard(headers: &HeaderMap, body: Body) {
    if !headers.contains_key(header::EXPECT) {
        drain(body.into_data_stream()).await;
    }
}

async fn drain(mut chunks: BodyDataStream) {
    let mut seen = 0;
    while seen <= MAX_DRAINED_BYTES
        && let Some(Ok(chunk)) = chunks.next().await
    {
        seen += chunk.len();
    }
}
