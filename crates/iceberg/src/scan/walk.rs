//! Finds every file that some snapshots name, reading each manifest list and manifest once.

use std::collections::HashSet;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use sandur_core::error::{Error, Result};
use sandur_storage::{Location, path_hash};

use super::TableReader;
use super::reader::Select;
use crate::manifest::ManifestFile;
use crate::snapshot::SharedSnapshot;

const CONCURRENT_READS: usize = 8;

/// What becomes of a manifest that is missing, damaged or out of reach, and of a path that leaves the table.
#[derive(Clone, Copy, PartialEq)]
pub enum Unreadable {
    Fails,
    /// Such a manifest names no file, and such a path is visited like any other. A failing store still fails.
    Skipped,
}

#[derive(Clone, Default)]
pub struct FileWalk {
    /// The hashes of the paths of the lists and manifests that have been read.
    seen: HashSet<u128>,
}

impl FileWalk {
    /// Calls `visit` with the manifest lists, manifests, data files and delete files of `snapshots`, except for
    /// those in lists and manifests that an earlier call has read.
    pub async fn visit(
        &mut self,
        reader: &TableReader,
        mut snapshots: Vec<SharedSnapshot>,
        unreadable: Unreadable,
        mut visit: impl FnMut(&Location) -> Result<()>,
    ) -> Result<()> {
        snapshots.retain(|snapshot| snapshot.manifest_list.as_ref().is_none_or(|list| self.is_new(list)));
        let mut lists = lists(reader.clone(), snapshots);
        while let Some((snapshot, manifests)) = lists.try_next().await? {
            let in_snapshot = |error: Error| {
                error.context(format_args!("Cannot tell which files snapshot {} needs", snapshot.snapshot_id))
            };
            let mut manifests = match manifests {
                Err(error) if unreadable.skips(&error) => Vec::new(),
                manifests => manifests.map_err(in_snapshot)?,
            };
            manifests.retain(|manifest| self.is_new(&manifest.path));
            for path in manifests.iter().map(|manifest| &manifest.path).chain(&snapshot.manifest_list) {
                if let Some(file) = unreadable.locate(reader, path).map_err(in_snapshot)? {
                    visit(&file)?;
                }
            }
            let mut files = files(reader.with_new_budget(), manifests, unreadable);
            while let Some(file) = files.try_next().await.map_err(in_snapshot)? {
                visit(&file)?;
            }
        }
        Ok(())
    }

    /// Leaves the manifests of `snapshot` out of later visits. False if its list can't be read.
    pub async fn pass_over(&mut self, reader: &TableReader, snapshot: &SharedSnapshot) -> Result<bool> {
        match reader.with_new_budget().manifests(snapshot).await {
            Ok(manifests) => self.seen.extend(manifests.iter().map(|manifest| path_hash(&manifest.path))),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => return Ok(false),
        }
        Ok(true)
    }

    fn is_new(&mut self, path: &str) -> bool {
        self.seen.insert(path_hash(path))
    }
}

impl Unreadable {
    fn skips(self, error: &Error) -> bool {
        self == Self::Skipped && !error.is_transient()
    }

    fn locate(self, reader: &TableReader, path: &str) -> Result<Option<Location>> {
        match reader.paths().resolve(path) {
            Err(_) if self == Self::Skipped => Ok(Location::parse(&without_detours(path)).ok()),
            resolved => resolved.map(Some),
        }
    }
}

/// The file that a file system finds at `path`, which may have empty, `.` and `..` segments.
fn without_detours(path: &str) -> String {
    let start = path.find("://").map_or(0, |scheme| scheme + "://".len());
    let (root, inside) = path.split_at(path[start..].find('/').map_or(path.len(), |slash| start + slash));
    let mut segments = Vec::new();
    for segment in inside.split('/') {
        match segment {
            "" | "." => {}
            ".." => segments.truncate(segments.len().saturating_sub(1)),
            name => segments.push(name),
        }
    }
    format!("{root}/{}", segments.join("/"))
}

type Listed = (SharedSnapshot, Result<Vec<ManifestFile>>);

fn lists(reader: TableReader, snapshots: Vec<SharedSnapshot>) -> BoxStream<'static, Result<Listed>> {
    let read = move |snapshot: SharedSnapshot| {
        // A budget is meant for one snapshot, not for a whole history.
        let reader = reader.with_new_budget();
        sandur_core::cpu::spawned(async move {
            let manifests = reader.manifests(&snapshot).await;
            Ok((snapshot, manifests))
        })
    };
    stream::iter(snapshots).map(read).buffered(CONCURRENT_READS).boxed()
}

/// One stream for each manifest, so that one which is skipped doesn't end the others.
fn files(
    reader: TableReader,
    manifests: Vec<ManifestFile>,
    unreadable: Unreadable,
) -> BoxStream<'static, Result<Location>> {
    let locator = reader.clone();
    let locate: Select<Location> = Arc::new(move |entry| unreadable.locate(&locator, &entry.file.path));
    let read = move |manifest| {
        let files = reader.select(vec![manifest], false, locate.clone());
        files
            .take_while(move |file| future::ready(!file.as_ref().is_err_and(|error| unreadable.skips(error))))
    };
    stream::iter(manifests).map(read).flatten_unordered(CONCURRENT_READS).boxed()
}
