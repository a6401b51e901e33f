//! What one commit changes.

use std::collections::HashSet;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use indexmap::IndexMap;
use sandur_core::cpu::compute;
use sandur_core::error::Result;
use sandur_storage::{FileInfo, Location, Store};

use crate::actions::{Header, ParsedAction, Remove, for_each_action};
use crate::json_file::{JsonChunk, json_chunks};
use crate::{Add, FileKey, Log};

/// What a commit, a run of commits, or a chunk of one does.
#[derive(Debug, Default)]
pub struct Commit {
    pub header: Header,
    /// Actions in a commit have no order: a file that is both removed and added stays.
    pub adds: IndexMap<FileKey, Add>,
    pub removes: HashSet<FileKey>,
    /// False if files were only rearranged.
    pub changes_data: bool,
}

impl Commit {
    /// Reads a whole commit into memory.
    pub async fn read(store: Store, folder: Location, file: FileInfo) -> Result<Self> {
        Self::from_chunks(json_chunks(&store, &file), folder, file.modified_ms).await
    }

    /// As [`Self::read`] for a commit of `log`, which may hold its content already.
    pub fn read_listed(store: &Store, log: &Log, file: &FileInfo) -> BoxFuture<'static, Result<Self>> {
        let chunks = match log.content_of(file) {
            Some(lines) => {
                stream::iter([Ok(JsonChunk { file: file.location.clone(), lines, is_last: true })]).boxed()
            }
            None => json_chunks(store, file),
        };
        Self::from_chunks(chunks, log.folder.clone(), file.modified_ms).boxed()
    }

    async fn from_chunks(
        mut chunks: BoxStream<'static, Result<JsonChunk>>,
        folder: Location,
        modified_ms: i64,
    ) -> Result<Self> {
        let mut commit = Self::default();
        commit.header.timestamp_ms = Some(modified_ms);
        while let Some(chunk) = chunks.try_next().await? {
            let folder = folder.clone();
            let parse = move || Self::parse(&chunk.lines, &folder).map_err(|cause| chunk.damaged(cause));
            commit.include(compute(parse).await?);
        }
        commit.mark_writer();
        Ok(commit)
    }

    pub(crate) fn parse(lines: &[u8], folder: &Location) -> serde_json::Result<Self> {
        let mut commit = Self::default();
        for_each_action::<Add, Remove>(lines, |action| {
            match action {
                ParsedAction::Add(add) => {
                    commit.changes_data |= add.data_change != Some(false);
                    let key = FileKey::new(folder, &add.path, add.deletion_vector.as_deref());
                    commit.adds.insert(key, add);
                }
                ParsedAction::Remove(remove) => {
                    commit.changes_data |= remove.data_change != Some(false);
                    let key = FileKey::new(folder, &remove.path, remove.deletion_vector.as_deref());
                    commit.removes.insert(key);
                }
                other => commit.header.include(other)?,
            }
            Ok(())
        })?;
        commit.mark_writer();
        Ok(commit)
    }

    fn mark_writer(&mut self) {
        for add in self.adds.values_mut() {
            add.is_from_utc_writer = self.header.is_from_utc_writer;
        }
    }

    /// Folds the next commit into this one, leaving their net effect.
    pub fn then(&mut self, later: Self) {
        // An engine's snapshot stands for its own version alone.
        self.header.engine_snapshot = None;
        for key in &later.removes {
            self.adds.swap_remove(key);
        }
        self.include(later);
    }

    fn include(&mut self, other: Self) {
        self.header.then(other.header);
        self.adds.extend(other.adds);
        self.removes.extend(other.removes);
        self.changes_data |= other.changes_data;
    }
}
