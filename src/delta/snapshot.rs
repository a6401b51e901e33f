//! One version of a table: its metadata, and its live files as a stream.

use std::collections::{HashMap, HashSet};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::actions::Header;
use super::checkpoint::CheckpointFile;
use super::commit::{PIECE_BYTES, Piece, pieces};
use super::log::{is_json, sidecar_location};
use super::{Add, FileKey, Log, Metadata, Protocol, damaged_log};
use crate::cpu::{ahead, compute};
use crate::error::{Error, Result};
use crate::storage::{FileInfo, Location, Store};

/// Commits that were fetched to find the metadata are kept for their files, up to this size.
const MAX_KEPT_BYTES: u64 = 128 << 20;
const FILES_AHEAD: usize = 64;
const PIECES_PARSED_AHEAD: usize = 4;
/// On the low side, so that an estimate of the number of files is on the high side.
const BYTES_PER_ADD: u64 = 500;

pub struct Snapshot {
    pub metadata: Metadata,
    pub protocol: Protocol,
    pub timestamp_ms: i64,
    store: Store,
    folder: Location,
    /// Commits, newest first, and then a checkpoint in JSON.
    json: Vec<JsonFile>,
    parquet: Vec<CheckpointFile>,
}

struct JsonFile {
    info: FileInfo,
    kept: Option<Vec<Piece>>,
}

impl Snapshot {
    pub async fn open(store: &Store, log: &Log, version: u64) -> Result<Self> {
        let segment = log.segment(version)?;
        let (json_parts, parquet_parts): (Vec<_>, Vec<_>) = segment.checkpoint.into_iter().partition(is_json);
        let mut json: Vec<_> =
            segment.commits.into_iter().chain(json_parts).map(|info| JsonFile { info, kept: None }).collect();
        let own_file = log.file_of(version);
        let own_time = async {
            let Some(commit) = log.commit(version) else { return Ok(None) };
            // A checkpoint of this very version makes its commit needless, so a damaged one is no fault.
            match pieces(store, commit).try_next().await.and_then(|p| p.map(|p| p.header()).transpose()) {
                Err(error) if error.is_transient() => Err(error),
                header => Ok(header.ok().flatten().and_then(|header| header.timestamp_ms)),
            }
        };
        let parts = parquet_parts.into_iter().map(|part| (part.location, Some(part.size))).collect();
        let checkpoint = async {
            let parts = open_all(store, parts).await?;
            let headers = parts.clone().into_iter().map(|part| ahead(async move { part.header().await }));
            let headers: Vec<_> = stream::iter(headers).buffered(FILES_AHEAD).boxed().try_collect().await?;
            Ok((parts, headers))
        };
        let (own_time, (mut parquet, headers), newer) =
            futures::try_join!(own_time, checkpoint, json_header(store, &mut json))?;
        let mut header = Header::default();
        headers.into_iter().chain([newer]).for_each(|later| header.then(later));

        let sidecar = |path: &String| Ok((sidecar_location(&log.folder, path)?, None));
        parquet.extend(open_all(store, header.sidecars.iter().map(sidecar).collect::<Result<_>>()?).await?);

        let (Some(metadata), Some(protocol)) = (header.metadata, header.protocol) else {
            // Looking for the header passes over broken lines; a full parse names the file that has one.
            let parse = |piece: Piece| std::future::ready(piece.parse(&log.folder).map(drop));
            json_pieces(store.clone(), json).try_for_each(parse).await?;
            let folder = &log.folder;
            return Err(damaged_log(format_args!(
                "Nothing in {folder}/_delta_log up to version {version} gives the table's metadata and protocol"
            )));
        };
        protocol.check_readable()?;
        let timestamp_ms = own_time.or(own_file.map(|file| file.modified_ms)).unwrap_or_default();
        let (store, folder) = (store.clone(), log.folder.clone());
        Ok(Self { metadata, protocol, timestamp_ms, store, folder, json, parquet })
    }

    /// A rough guess, for spreading work.
    pub fn estimated_files(&self) -> u64 {
        let in_json = self.json.iter().map(|file| file.info.size / BYTES_PER_ADD);
        in_json.chain(self.parquet.iter().map(CheckpointFile::rows)).fold(0, u64::saturating_add)
    }

    /// The live files, newest first, in batches of no particular size.
    pub fn files(self) -> BoxStream<'static, Result<Vec<(FileKey, Add)>>> {
        let Self { store, folder, json, parquet, .. } = self;
        let table = folder.clone();
        let parse = move |piece: Piece| {
            let folder = table.clone();
            ahead(compute(move || {
                let commit = piece.parse(&folder)?;
                Ok((Some(piece.file), Vec::from_iter(commit.adds), commit.removes))
            }))
        };
        let from_json = json_pieces(store, json).map_ok(parse).try_buffered(PIECES_PARSED_AHEAD);
        let from_parquet = stream::iter(parquet)
            .map(move |file| prefetched(file.adds(folder.clone())))
            .buffered(PIECES_PARSED_AHEAD)
            .try_flatten()
            .map_ok(|adds| (None, adds, HashSet::new()));
        let mut replay = Replay::default();
        from_json
            .chain(from_parquet)
            .map(move |batch| batch.and_then(|(commit, adds, removes)| replay.live(commit, adds, removes)))
            .boxed()
    }
}

async fn open_all(store: &Store, files: Vec<(Location, Option<u64>)>) -> Result<Vec<CheckpointFile>> {
    let store = store.clone();
    let open = move |(location, size)| CheckpointFile::open(store.clone(), location, size);
    stream::iter(files).map(open).buffered(FILES_AHEAD).boxed().try_collect().await
}

/// The newest metadata and protocol in `files`, and the sidecars of a JSON checkpoint among them.
async fn json_header(store: &Store, files: &mut [JsonFile]) -> Result<Header> {
    let mut total = 0_u64;
    let reads: Vec<_> = files
        .iter()
        .map(|file| {
            total = total.saturating_add(file.info.size);
            read_header(store.clone(), file.info.clone(), total <= MAX_KEPT_BYTES)
        })
        .collect();
    let mut reads = stream::iter(reads).map(ahead).buffered(FILES_AHEAD).boxed();
    let mut newest = Header::default();
    for file in files {
        let Some((mut header, kept)) = reads.try_next().await? else { break };
        file.kept = kept;
        header.then(newest);
        newest = header;
    }
    Ok(newest)
}

async fn read_header(store: Store, file: FileInfo, keep: bool) -> Result<(Header, Option<Vec<Piece>>)> {
    let (mut header, mut kept) = (Header::default(), keep.then(Vec::new));
    let mut pieces = pieces(&store, &file);
    while let Some(piece) = pieces.try_next().await? {
        kept.iter_mut().for_each(|kept| kept.push(piece.clone()));
        header.then(compute(move || piece.header()).await?);
    }
    Ok((header, kept))
}

fn json_pieces(store: Store, files: Vec<JsonFile>) -> BoxStream<'static, Result<Piece>> {
    let open = move |file: JsonFile| {
        let is_small = file.info.size <= PIECE_BYTES;
        let (is_kept, pieces) = match file.kept {
            Some(kept) => (true, stream::iter(kept).map(Ok).boxed()),
            None => (false, pieces(&store, &file.info)),
        };
        // A large file reads ahead by itself, and many at once would fill the memory.
        async move { if is_small && !is_kept { prefetched(pieces).await } else { Ok(pieces) } }
    };
    stream::iter(files).map(open).buffered(FILES_AHEAD).try_flatten().boxed()
}

/// The same stream, once its first item has arrived.
fn prefetched<T: Send + 'static>(
    mut items: BoxStream<'static, Result<T>>,
) -> impl Future<Output = Result<BoxStream<'static, Result<T>>>> + Send + 'static {
    ahead(async move { Ok(stream::iter(items.next().await).chain(items.fuse()).boxed()) })
}

/// Decides which adds are live, going from the newest action to the oldest.
#[derive(Default)]
struct Replay {
    /// The vector of each live data file.
    live: HashMap<u128, u64>,
    removed: HashSet<FileKey>,
    /// The commit being read, whose removes bear only on older commits.
    commit: Option<Location>,
    removed_by_commit: Vec<FileKey>,
}

impl Replay {
    fn live(
        &mut self,
        commit: Option<Location>,
        adds: Vec<(FileKey, Add)>,
        removes: HashSet<FileKey>,
    ) -> Result<Vec<(FileKey, Add)>> {
        if commit != self.commit {
            self.removed.extend(self.removed_by_commit.drain(..));
            self.commit = commit;
        }
        self.removed_by_commit.extend(removes);
        let mut live = Vec::with_capacity(adds.len());
        for (key, add) in adds.into_iter().filter(|(key, _)| !self.removed.contains(key)) {
            match self.live.insert(key.path, key.vector) {
                None => live.push((key, add)),
                Some(vector) if vector == key.vector => {}
                Some(_) => return Err(duplicate_file(&add.path)),
            }
        }
        Ok(live)
    }
}

/// The refusal for a log in which one data file is live twice.
pub fn duplicate_file(path: &str) -> Error {
    Error::refused(
        "duplicate-file",
        format!(
            "The log adds {path} with two different deletion vectors and removes neither, so its rows are \
             ambiguous. Restore the table to an earlier version"
        ),
    )
}
