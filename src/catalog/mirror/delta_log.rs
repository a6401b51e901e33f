//! An Iceberg table's mirror: a `_delta_log`, and the deletion vectors that it names.

use std::collections::HashSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::Kept;
use super::folder::{CONCURRENT_REQUESTS, Files, MAX_FILE_BYTES, MirrorFolder, fingerprint};
use crate::access::Call;
use crate::catalog::Catalog;
use crate::catalog::convert::{DeltaFile, DeltaView, VECTOR_FOLDER, mirror_form};
pub(super) use crate::catalog::gateway::CONVERSION_LOG;
use crate::clock::now_ms;
use crate::cpu::compute;
use crate::delta::write::{LAST_CHECKPOINT_PATH, checkpoint_path, commit_path};
use crate::error::{ErrorKind, Result};
use crate::state::Entry;
use crate::storage::FileInfo;

const LOG: &str = "_delta_log";

/// Of a commit, a checkpoint or anything else in the log that is named after a version.
fn version_of(path: &str) -> Option<u64> {
    path.strip_prefix(LOG)?.strip_prefix('/')?.get(..20)?.parse().ok()
}

fn commits(log: &Files) -> impl Iterator<Item = (u64, &FileInfo)> + Clone {
    log.iter()
        .filter_map(|(path, file)| Some((version_of(path).filter(|&it| *path == commit_path(it))?, file)))
}

fn listing_up_to(log: &Files, newest: u64) -> String {
    fingerprint(commits(log).filter(|(version, _)| *version <= newest).map(|(_, file)| file))
}

async fn content_of(view: &DeltaView, file: &DeltaFile) -> Result<Bytes> {
    let (path, content) = (file.path.clone(), view.store().get(&file.location, MAX_FILE_BYTES).await?);
    compute(move || mirror_form(&path, content)).await
}

/// A log is ours if it is as we left it, or if its commits are the view's, byte for byte.
async fn check_ours(
    folder: &MirrorFolder,
    log: &Files,
    view: Option<&DeltaView>,
    kept: Option<&Kept>,
) -> Result<()> {
    if log.is_empty() || kept.is_some_and(|kept| kept.listing == listing_up_to(log, u64::MAX)) {
        return Ok(());
    }
    let foreign = |version| folder.not_ours(LOG, format_args!("another writer made version {version}"));
    // The newest must be comparable. Those before the view's first go with the ones after them.
    let mut newest_first: Vec<_> = commits(log).map(|(version, file)| (version, file.clone())).collect();
    newest_first.reverse();
    if newest_first.is_empty() && kept.is_none() {
        return Err(folder.not_ours(LOG, "it has files of another writer"));
    }
    for (position, (version, file)) in newest_first.into_iter().enumerate() {
        match view.and_then(|view| Some((view, view.file(&commit_path(version))?))) {
            Some((view, ours)) => {
                let present = folder.store.get(&file.location, MAX_FILE_BYTES);
                let (present, ours) = futures::try_join!(present, content_of(view, &ours))?;
                if present != ours {
                    return Err(foreign(version));
                }
            }
            None if position == 0 => return Err(foreign(version)),
            None => break,
        }
    }
    Ok(())
}

impl Catalog {
    pub(super) async fn update_delta_log(
        &self,
        call: &Call,
        entry: Entry,
        folder: &MirrorFolder,
        kept: Option<&Kept>,
    ) -> Result<Kept> {
        let view = self.open_as_delta(call, entry).await?;
        match self.copy_view(&view, folder, kept).await {
            Err(error) if error.kind() == ErrorKind::NoSuchFile => {
                self.copy_view(&self.repair_delta_view(call, view.entry().clone()).await?, folder, kept).await
            }
            copied => copied,
        }
    }

    async fn copy_view(&self, view: &DeltaView, folder: &MirrorFolder, kept: Option<&Kept>) -> Result<Kept> {
        let (mut log, vectors) = futures::try_join!(folder.list(LOG), folder.list(VECTOR_FOLDER))?;
        check_ours(folder, &log, Some(view), kept).await?;
        let version = view.version();
        if kept.is_none_or(|kept| kept.version != version)
            && let Some(file) = view.file_outside_folder()
        {
            return Err(folder.file_outside(file));
        }

        let needed: Vec<_> = view.vector_files("").collect();
        let needed_paths: HashSet<_> = needed.iter().map(|file| file.path.clone()).collect();
        let absent: Vec<_> = needed.into_iter().filter(|file| !vectors.contains_key(&file.path)).collect();
        let copy = |file: DeltaFile| async move {
            folder.create(&file.path, view.store().get(&file.location, MAX_FILE_BYTES).await?).await.map(drop)
        };
        stream::iter(absent).map(copy).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;

        let first = view.log_files("").find_map(|file| version_of(&file.path)).unwrap_or(version);
        let mut has_written = false;
        // A commit before its checkpoint, since the commit is what marks the log as a copy.
        for number in first..=version {
            for path in [commit_path(number), checkpoint_path(number)] {
                let Some(file) = view.file(&path).filter(|_| !log.contains_key(&path)) else { continue };
                has_written = true;
                if !folder.create(&path, content_of(view, &file).await?).await? {
                    check_ours(folder, &folder.list(LOG).await?, Some(view), None).await?;
                }
            }
        }
        if let Some(hint) = view.file(LAST_CHECKPOINT_PATH) {
            folder.replace(LAST_CHECKPOINT_PATH, content_of(view, &hint).await?).await?;
        }

        let is_trimmed =
            |path: &String, _: &mut FileInfo| version_of(path).is_some_and(|number| number < first);
        folder.delete(log.extract_if(.., is_trimmed).map(|(_, file)| file.location).collect(), 1).await?;
        let expiry = now_ms() - self.settings.translation_grace_ms;
        let unneeded = vectors
            .into_iter()
            .filter(|(path, file)| !needed_paths.contains(path) && file.modified_ms < expiry);
        folder.delete(unneeded.map(|(_, file)| file.location).collect(), CONCURRENT_REQUESTS).await?;

        if has_written {
            log = folder.list(LOG).await?;
        }
        let conversion = view.conversion_log()?;
        Ok(Kept {
            version,
            source_version: conversion.converted_version,
            source: conversion.latest_metadata.unwrap_or_default(),
            listing: listing_up_to(&log, version),
        })
    }

    pub(super) async fn clear_delta_log(
        &self,
        entry: Entry,
        folder: &MirrorFolder,
        kept: Option<&Kept>,
    ) -> Result<()> {
        let (log, vectors) = futures::try_join!(folder.list(LOG), folder.list(VECTOR_FOLDER))?;
        let view = self
            .published_delta_view(entry)
            .await
            .or_else(|it| if it.is_transient() { Err(it) } else { Ok(None) })?;
        check_ours(folder, &log, view.as_ref(), kept).await?;
        // Oldest first, so that a reader meanwhile gets the newest version or none.
        let (numbered, other): (Files, Files) =
            log.into_iter().partition(|(path, _)| version_of(path).is_some());
        let ours = other
            .into_iter()
            .filter(|(path, _)| [LAST_CHECKPOINT_PATH, CONVERSION_LOG].contains(&path.as_str()));
        folder.delete(ours.chain(numbered).map(|(_, file)| file.location).collect(), 1).await?;
        folder.delete(vectors.into_values().map(|file| file.location).collect(), CONCURRENT_REQUESTS).await
    }
}
