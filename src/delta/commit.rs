//! Reads the JSON files of a log, a piece at a time.

use std::collections::HashSet;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use indexmap::IndexMap;
use memchr::{memchr, memmem, memrchr};

use super::actions::{Action, Header};
use super::{Add, FileKey, damaged};
use crate::cpu::{ahead, compute};
use crate::error::{Error, Result};
use crate::guard::check_json;
use crate::storage::{FileInfo, Location, Store};

pub(super) const PIECE_BYTES: u64 = 2 << 20;
const MAX_LINE_BYTES: usize = 64 << 20;
const PIECES_AHEAD: usize = 4;

/// What a commit, a run of commits, or a piece of one does.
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
        let mut commit = Self::default();
        commit.header.timestamp_ms = Some(file.modified_ms);
        let mut pieces = pieces(&store, &file);
        while let Some(piece) = pieces.try_next().await? {
            let folder = folder.clone();
            commit.include(compute(move || piece.parse(&folder)).await?);
        }
        Ok(commit)
    }

    /// Folds the next commit into this one, leaving their net effect.
    pub fn then(&mut self, later: Self) {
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

/// Whole lines of a JSON file.
#[derive(Clone)]
pub(super) struct Piece {
    pub file: Location,
    pub lines: Bytes,
}

impl Piece {
    pub fn parse(&self, folder: &Location) -> Result<Commit> {
        let mut commit = Commit::default();
        // Checking the text once is faster than checking each string in it.
        let text = std::str::from_utf8(&self.lines).map_err(|cause| self.damaged(cause))?;
        check_json(&self.lines).map_err(|cause| self.damaged(cause))?;
        for action in serde_json::Deserializer::from_str(text).into_iter::<Action>() {
            let mut action = action.map_err(|cause| self.damaged(cause))?;
            if let Some(add) = action.add.take() {
                commit.changes_data |= add.data_change != Some(false);
                commit.adds.insert(FileKey::new(folder, &add.path, add.deletion_vector.as_deref()), add);
            }
            if let Some(remove) = action.remove.take() {
                commit.changes_data |= remove.data_change != Some(false);
                commit.removes.insert(FileKey::new(folder, &remove.path, remove.deletion_vector.as_deref()));
            }
            commit.header.take_from(&mut action);
        }
        Ok(commit)
    }

    /// Parses only the lines that may belong to the header, which is many times faster.
    pub fn header(&self) -> Result<Header> {
        let keys = ["\"metaData\"", "\"protocol\"", "\"commitInfo\"", "\"sidecar\""];
        let mut found: Vec<_> = keys.iter().flat_map(|key| memmem::find_iter(&self.lines, key)).collect();
        found.sort_unstable();
        let (mut header, mut end) = (Header::default(), 0);
        for at in found {
            if at < end {
                continue;
            }
            let start = memrchr(b'\n', &self.lines[..at]).map_or(0, |newline| newline + 1);
            end = memchr(b'\n', &self.lines[at..]).map_or(self.lines.len(), |newline| at + newline);
            let line = &self.lines[start..end];
            check_json(line).map_err(|cause| self.damaged(cause))?;
            for action in serde_json::Deserializer::from_slice(line).into_iter() {
                header.take_from(&mut action.map_err(|cause| self.damaged(cause))?);
            }
        }
        Ok(header)
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damaged_json(&self.file, cause)
    }
}

fn damaged_json(file: &Location, cause: impl std::fmt::Display) -> Error {
    let code = if file.name().contains(".checkpoint.") { "damaged-checkpoint" } else { "damaged-commit" };
    damaged(code, file, cause)
}

pub(super) fn pieces(store: &Store, file: &FileInfo) -> BoxStream<'static, Result<Piece>> {
    let (store, file, size) = (store.clone(), file.location.clone(), file.size);
    if size == 0 {
        return stream::iter([Err(damaged_json(&file, "it is empty"))]).boxed();
    }
    let fetched = file.clone();
    let fetch = move |start: u64| {
        let (store, file, end) = (store.clone(), fetched.clone(), size.min(start + PIECE_BYTES));
        ahead(async move { Ok((store.get_range(&file, start..end).await?, end == size)) })
    };
    let mut unfinished_line = Vec::new();
    let cut = move |fetched: Result<(Bytes, bool)>| {
        let (bytes, is_last) = fetched?;
        let end = if is_last { bytes.len() } else { memrchr(b'\n', &bytes).map_or(0, |newline| newline + 1) };
        let lines = if end == 0 || unfinished_line.is_empty() {
            bytes.slice(..end)
        } else {
            [&std::mem::take(&mut unfinished_line), &bytes[..end]].concat().into()
        };
        unfinished_line.extend_from_slice(&bytes[end..]);
        if unfinished_line.len() > MAX_LINE_BYTES {
            return Err(damaged_json(&file, format_args!("a line is longer than {MAX_LINE_BYTES} bytes")));
        }
        Ok(Piece { file: file.clone(), lines })
    };
    stream::iter((0..size).step_by(PIECE_BYTES as usize)).map(fetch).buffered(PIECES_AHEAD).map(cut).boxed()
}
