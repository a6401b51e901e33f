//! The files in a table's folders, and which of them can go. Each is held as a hash, whatever its path's length.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};

use super::options::Retention;
use super::{Report, Run};
use crate::catalog::Sweep;
use crate::catalog::convert::VECTOR_FOLDER;
use crate::clock::SECOND_MS;
use crate::delta::path_hash;
use crate::error::{Error, Result};
use crate::jobs::Progress;
use crate::state::Kind;
use crate::storage::{FileInfo, Location, Store, failed};

const DELETED_AT_ONCE: usize = 1000;
const MAX_REPORTED_FILES: usize = 1000;

/// A file's standing only ever rises.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// Nothing names it, so it may belong to a commit that is still to come.
    Orphan,
    /// Only versions that are past keeping name it.
    Retired,
    Needed,
}

/// Which paths in a table's folder are not the table's to delete.
pub(super) struct Layout {
    pub kind: Kind,
    pub partition_names: Vec<String>,
}

impl Layout {
    fn is_reserved(&self, path: &str) -> bool {
        let is_delta = self.kind == Kind::Delta;
        let is_partition = |segment: &str| {
            segment.split_once('=').is_some_and(|(name, _)| self.partition_names.iter().any(|it| it == name))
        };
        path.split('/').any(|segment| match segment {
            "metadata" => is_delta,
            "_change_data" => !is_delta,
            "version-hint.text" | VECTOR_FOLDER => true,
            _ => segment.starts_with(['_', '.']) && !is_partition(segment),
        })
    }
}

/// If `path` shows that there is a table in a subfolder, that subfolder.
fn nested_table(path: &str) -> Option<&str> {
    let iceberg = || path.rsplit_once("/metadata/").filter(|(_, name)| name.contains(".metadata.json"));
    path.split_once("/_delta_log/").or_else(iceberg).map(|(folder, _)| folder)
}

pub(super) struct Inventory {
    files: HashMap<u128, Standing>,
    bytes: u64,
    store: Store,
    folders: Vec<Location>,
    nested_tables: BTreeSet<Location>,
    /// The listed folders that have a `_delta_log`.
    pub delta_logs: BTreeSet<Location>,
    retention: Retention,
    started_ms: i64,
}

impl Inventory {
    pub async fn take(run: &Run, sweep: &Sweep, layout: &Layout, retention: Retention) -> Result<Self> {
        let mut inventory = Self {
            files: HashMap::new(),
            bytes: 0,
            store: sweep.store.read_only(),
            folders: sweep.folders.clone(),
            nested_tables: BTreeSet::new(),
            delta_logs: BTreeSet::new(),
            retention,
            started_ms: run.started_ms,
        };
        for folder in &sweep.folders {
            let mut files = sweep.store.list(folder);
            while let Some(file) = files.try_next().await? {
                run.stop_if_cancelled()?;
                let Some(path) = file.location.relative_to(folder).filter(|path| !path.is_empty()) else {
                    continue;
                };
                if path.starts_with("_delta_log/") {
                    inventory.delta_logs.insert(folder.clone());
                } else if let Some(nested) = nested_table(path) {
                    inventory.nested_tables.insert(folder.join(nested)?);
                }
                // Some tools mark a folder in an object store with an empty object.
                let is_marker = file.size == 0 && !file.location.name().contains('.');
                let standing =
                    if is_marker || layout.is_reserved(path) { Standing::Needed } else { Standing::Orphan };
                inventory.files.insert(path_hash(file.location.as_str()), standing);
                inventory.bytes += file.size;
            }
        }
        Ok(inventory)
    }

    /// Before this, a version is past keeping.
    pub fn horizon_ms(&self) -> i64 {
        self.started_ms.saturating_sub(self.retention.retired_ms)
    }

    /// False if the file wasn't listed.
    fn raise(&mut self, file: &Location, standing: Standing) -> bool {
        self.files.get_mut(&path_hash(file.as_str())).map(|held| *held = standing.max(*held)).is_some()
    }

    pub fn retire(&mut self, file: &Location) {
        self.raise(file, Standing::Retired);
    }

    pub fn keep(&mut self, file: &Location) {
        self.raise(file, Standing::Needed);
    }

    /// Keeps a file that must exist. If it doesn't, what looks like an orphan may be that file under another
    /// spelling, or the only way to repair the table.
    pub async fn require(&mut self, file: &Location) -> Result<()> {
        if self.raise(file, Standing::Needed)
            || !self.folders.iter().any(|folder| folder.contains(file))
            || self.store.head(file).await?.is_some()
        {
            return Ok(());
        }
        let message = format!(
            "The table needs {file}, which does not exist, so nothing is deleted. Repair the table first"
        );
        Err(Error::refused("file-missing", message))
    }

    /// Lists the folders again, for the paths. `sweep` is as the database has it now.
    pub async fn delete_unneeded(
        self,
        sweep: &Sweep,
        progress: &Progress,
        report: &mut Report,
    ) -> Result<()> {
        let skipped: BTreeSet<_> = self.nested_tables.iter().chain(&sweep.skipped).cloned().collect();
        let has_unneeded = self.files.values().any(|&standing| standing != Standing::Needed);
        for folder in sweep.folders.iter().filter(|_| has_unneeded).collect::<Vec<_>>() {
            let (mut files, mut batch) = (sweep.store.list(folder), Vec::new());
            while let Some(file) = files.try_next().await? {
                progress.report(report.files_deleted, None)?;
                let retention_ms = match self.files.get(&path_hash(file.location.as_str())) {
                    Some(Standing::Orphan) => self.retention.orphans_ms,
                    Some(Standing::Retired) => self.retention.retired_ms,
                    Some(Standing::Needed) | None => continue,
                };
                if file.location.ancestors().any(|above| skipped.contains(&above)) {
                    continue;
                }
                if file.modified_ms > self.started_ms.saturating_sub(retention_ms) {
                    report.files_too_young += 1;
                    continue;
                }
                batch.push(file);
                if batch.len() == DELETED_AT_ONCE {
                    delete(&sweep.store, folder, std::mem::take(&mut batch), report).await?;
                }
            }
            delete(&sweep.store, folder, batch, report).await?;
        }
        report.retention_seconds = self.retention.retired_ms / SECOND_MS;
        report.orphan_retention_seconds = self.retention.orphans_ms / SECOND_MS;
        (report.files_before, report.bytes_before) = (self.files.len() as u64, self.bytes);
        report.files_after = report.files_before.saturating_sub(report.files_deleted);
        report.bytes_after = report.bytes_before.saturating_sub(report.bytes_deleted);
        report.skipped_folders = skipped.into_iter().take(MAX_REPORTED_FILES).collect();
        report.deleted.sort();
        // Too late for a cancel to matter.
        progress.report(report.files_deleted, Some(report.files_deleted)).or(Ok(()))
    }
}

async fn delete(store: &Store, folder: &Location, files: Vec<FileInfo>, report: &mut Report) -> Result<()> {
    if !report.dry_run && !files.is_empty() {
        let paths = files.iter().map(|file| store.writing_client(&file.location).map(|(_, path)| Ok(path)));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let mut deletions = store.writing_client(folder)?.0.delete_stream(stream::iter(paths).boxed());
        while let Some(deletion) = deletions.next().await {
            match deletion {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(failed(folder)(error)),
            }
        }
    }
    report.files_deleted += files.len() as u64;
    report.bytes_deleted += files.iter().map(|file| file.size).sum::<u64>();
    let room = MAX_REPORTED_FILES.saturating_sub(report.deleted.len());
    report.deleted.extend(files.into_iter().take(room).map(|file| file.location));
    Ok(())
}
