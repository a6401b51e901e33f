//! Reads many data files' footers at once.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandur_core::cpu::{compute, spawned};
use sandur_core::error::{Error, Result};
use sandur_parquet::{Footer, FooterDecoder, LocalFooters};
use sandur_storage::{Location, Store};
use tokio::sync::Semaphore;

use crate::Progress;

const CONCURRENT_REQUESTS: usize = 64;
/// More than the requests in flight, so that one slow answer doesn't hold up the next requests.
const FILES_AHEAD: usize = 8 * CONCURRENT_REQUESTS;
const CONCURRENT_BATCHES: usize = 16;
/// Even a few files are split this many ways, since a disk may be slow.
const MIN_BATCHES: usize = 8;
const MAX_BATCH_FILES: usize = 128;
/// Large files have large footers, which a batch holds all at once.
const MAX_BATCH_FILE_BYTES: u64 = 1 << 30;

/// What `digest` makes of each file's key, location and footer, in the order of `files`. The size is what the
/// table says, and may be wrong.
///
/// On local disk, a clone of `digest` runs for each batch, on the thread that decodes it. That thread then frees
/// each footer before it decodes the next, which costs far less than passing them on.
pub fn read_all<K, T, D>(
    store: &Store,
    files: Vec<(K, Location, u64)>,
    progress: &Progress,
    mut digest: D,
) -> BoxStream<'static, Result<T>>
where
    K: Send + 'static,
    T: Send + 'static,
    D: FnMut(K, Location, Footer) -> T + Clone + Send + 'static,
{
    progress.want_footers(files.len());
    let is_local = files.iter().all(|(_, location, _)| store.is_on_disk(location));
    let store = store.clone();
    let progress = progress.clone();
    if is_local {
        let start = move |batch| spawned(read_batch(store.clone(), batch, progress.clone(), digest.clone()));
        let batches = stream::iter(batches(files)).map(start).buffered(CONCURRENT_BATCHES);
        return batches.map_ok(|digests| stream::iter(digests).map(Ok)).try_flatten().boxed();
    }
    let requests = Arc::new(Semaphore::new(CONCURRENT_REQUESTS));
    let decoder = Arc::new(FooterDecoder::default());
    let start = move |file| {
        spawned(read_one(store.clone(), file, requests.clone(), decoder.clone(), progress.clone()))
    };
    let footers = stream::iter(files).map(start).buffered(FILES_AHEAD);
    footers.map_ok(move |(key, location, footer)| digest(key, location, footer)).boxed()
}

async fn read_one<K>(
    store: Store,
    (key, location, size): (K, Location, u64),
    requests: Arc<Semaphore>,
    decoder: Arc<FooterDecoder>,
    progress: Progress,
) -> Result<(K, Location, Footer)> {
    let _turn = requests.acquire().await.map_err(Error::internal)?;
    let footer = decoder.read(&store, &location, size).await?;
    progress.count_footers(1);
    Ok((key, location, footer))
}

fn batches<K>(files: Vec<(K, Location, u64)>) -> Vec<Vec<(K, Location, u64)>> {
    let max_length = files.len().div_ceil(MIN_BATCHES).min(MAX_BATCH_FILES);
    let mut lengths = Vec::<usize>::new();
    let mut bytes = 0_u64;
    for &(_, _, size) in &files {
        bytes = bytes.saturating_add(size);
        match lengths.last_mut() {
            Some(length) if *length < max_length && bytes <= MAX_BATCH_FILE_BYTES => *length += 1,
            _ => {
                lengths.push(1);
                bytes = size;
            }
        }
    }
    let mut files = files.into_iter();
    lengths.into_iter().map(|length| files.by_ref().take(length).collect()).collect()
}

/// Changes threads twice for all the files. For each file, that would cost more than reading it.
async fn read_batch<K, T, D>(
    store: Store,
    files: Vec<(K, Location, u64)>,
    progress: Progress,
    mut digest: D,
) -> Result<Vec<T>>
where
    K: Send + 'static,
    T: Send + 'static,
    D: FnMut(K, Location, Footer) -> T + Send + 'static,
{
    let disk = store.clone();
    // Not in `compute`, since a disk that hangs must not hold a core.
    let fetch = move || {
        let encoded = LocalFooters::read(&disk, files.iter().map(|(_, location, _)| location));
        (files, encoded)
    };
    let (files, encoded) = tokio::task::spawn_blocking(fetch).await?;
    let decode = move || {
        let mut digests = Vec::with_capacity(files.len());
        let mut unread = Vec::new();
        for (position, ((key, location, size), footer)) in files.into_iter().zip(encoded.decode()).enumerate()
        {
            match footer {
                Some(footer) => digests.push(digest(key, location, footer)),
                None => unread.push((position, key, location, size)),
            }
        }
        Ok((digests, unread, digest))
    };
    let (mut digests, unread, mut digest) = compute(decode).await?;
    for (position, key, location, size) in unread {
        // This says what is wrong with the file.
        let footer = Footer::read(&store, &location, size).await?;
        digests.insert(position, digest(key, location, footer));
    }
    progress.count_footers(digests.len());
    Ok(digests)
}
