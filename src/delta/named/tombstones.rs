//! The files that a log has removed, and when.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::Value;

use crate::cpu::{ahead, compute};
use crate::delta::actions::Sidecar;
use crate::delta::checkpoint::CheckpointFile;
use crate::delta::commit::pieces;
use crate::delta::log::{is_json, sidecar_location};
use crate::delta::{DeletionVector, Log, damaged, resolve};
use crate::error::Result;
use crate::storage::{FileInfo, Location, Store};

const FILES_AHEAD: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Remove {
    path: String,
    deletion_timestamp: Option<i64>,
    #[serde(default)]
    deletion_vector: Value,
}

#[derive(Deserialize)]
struct Line {
    remove: Option<Remove>,
    sidecar: Option<Sidecar>,
}

impl Log {
    /// Calls `visit` with each data and vector file that a `remove` names, and its time. That covers the files
    /// that make up `version`, and any earlier commit in this listing that was written since `since_ms`.
    /// A file may come twice, and may have been added again.
    pub async fn visit_tombstones(
        &self,
        store: &Store,
        version: u64,
        since_ms: i64,
        mut visit: impl FnMut(Result<Location>, Option<i64>) -> Result<()>,
    ) -> Result<()> {
        let segment = self.segment(version)?;
        let earlier = self.commits.range(..=version).rev().skip(segment.commits.len());
        let mut files: Vec<_> =
            earlier.map(|(_, it)| it).filter(|it| it.modified_ms >= since_ms).cloned().collect();
        files.extend(segment.commits.into_iter().chain(segment.checkpoint));
        let mut sidecars = Vec::new();
        let mut take = |line: Line, sidecars: &mut Vec<Location>| {
            if let Some(Sidecar { path }) = line.sidecar {
                sidecars.push(sidecar_location(&self.folder, &path)?);
            }
            let Some(Remove { path, deletion_timestamp, deletion_vector }) = line.remove else {
                return Ok(());
            };
            let file = match DeletionVector::from_json(deletion_vector) {
                Ok(vector) => vector.map_or(Ok(None), |vector| vector.file(&self.folder)),
                Err(cause) => Err(damaged("damaged-deletion-vector", &self.folder, cause)),
            };
            if let Some(file) = file.transpose() {
                visit(file, deletion_timestamp)?;
            }
            visit(resolve(&self.folder, &path), deletion_timestamp)
        };
        let reader = store.clone();
        let open = move |file| ahead(lines_of(reader.clone(), file));
        let mut batches = stream::iter(files).map(open).buffered(FILES_AHEAD).try_flatten().boxed();
        while let Some(lines) = batches.try_next().await? {
            lines.into_iter().try_for_each(|line| take(line, &mut sidecars))?;
        }
        for sidecar in sidecars {
            let mut batches = lines_of_parquet(store.clone(), sidecar, None).await?;
            while let Some(lines) = batches.try_next().await? {
                lines.into_iter().try_for_each(|line| take(line, &mut Vec::new()))?;
            }
        }
        Ok(())
    }
}

type Batches = BoxStream<'static, Result<Vec<Line>>>;

/// With its first batch read, so that small commits are fetched side by side.
async fn lines_of(store: Store, file: FileInfo) -> Result<Batches> {
    if !is_json(&file) {
        return lines_of_parquet(store, file.location, Some(file.size)).await;
    }
    let mut batches = pieces(&store, &file)
        .and_then(|piece| compute(move || parse(&piece.lines).map_err(|cause| piece.damaged(cause))))
        .fuse()
        .boxed();
    Ok(stream::iter(batches.next().await).chain(batches).boxed())
}

async fn lines_of_parquet(store: Store, location: Location, size: Option<u64>) -> Result<Batches> {
    let wanted = |column: &[String]| match column {
        [action, field, ..] if action == "remove" => {
            ["path", "deletionTimestamp", "deletionVector"].contains(&field.as_str())
        }
        [action, field] => action == "sidecar" && field == "path",
        _ => false,
    };
    let lines = CheckpointFile::open(store, location.clone(), size).await?.lines(wanted);
    let read = move |lines: Vec<u8>| {
        let location = location.clone();
        compute(move || parse(&lines).map_err(|cause| damaged("damaged-checkpoint", &location, cause)))
    };
    Ok(lines.and_then(read).boxed())
}

fn parse(lines: &[u8]) -> serde_json::Result<Vec<Line>> {
    let is_wanted =
        |line: &serde_json::Result<Line>| !matches!(line, Ok(Line { remove: None, sidecar: None }));
    serde_json::Deserializer::from_slice(lines).into_iter().filter(is_wanted).collect()
}
