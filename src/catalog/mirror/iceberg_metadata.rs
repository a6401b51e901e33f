//! A Delta table's mirror: `metadata/vN.metadata.json` and a version hint, as a Hadoop table has them.

use std::collections::HashSet;

use futures::TryStreamExt;

use super::Kept;
use super::folder::{CONCURRENT_REQUESTS, Files, MirrorFolder, fingerprint};
use super::iceberg_files::{COPIES, Copier};
use crate::access::Call;
use crate::catalog::Catalog;
use crate::catalog::convert::ConversionLog;
use crate::catalog::convert::from_delta::WRITE_PATHS;
use crate::clock::now_ms;
use crate::cpu::compute;
use crate::error::{Error, Result};
use crate::iceberg::folder::METADATA_FOLDER;
use crate::iceberg::metadata::{MAX_METADATA_BYTES, TableMetadata};
use crate::state::Entry;
use crate::storage::FileInfo;

const HINT: &str = "metadata/version-hint.text";
pub(super) const CONVERSION_LOG: &str = "metadata/latest_conversion_log.txt";
/// Names the table and the file's own number, which a writer that builds on the file would carry over unchanged.
const SIGNATURE: &str = "sandur.mirror";

fn path_of(version: u64) -> String {
    format!("{METADATA_FOLDER}/v{version}.metadata.json")
}

fn version_of(path: &str) -> Option<u64> {
    let number = path.strip_prefix("metadata/v")?.strip_suffix(".metadata.json")?;
    number.parse().ok().filter(|&version| path == path_of(version))
}

/// Oldest first.
fn versions(files: &Files) -> Vec<(u64, &FileInfo)> {
    let mut found: Vec<_> = files.iter().filter_map(|(path, file)| Some((version_of(path)?, file))).collect();
    found.sort_by_key(|&(version, _)| version);
    found
}

fn signature(entry: &Entry, version: u64) -> String {
    format!("{}/{version}", entry.id)
}

fn listing_up_to(files: &Files, newest: u64) -> String {
    let counts = |path: &str| path.starts_with(COPIES) || version_of(path).is_some_and(|it| it <= newest);
    fingerprint(files.iter().filter(|(path, _)| counts(path)).map(|(_, file)| file))
}

/// Whether the folder is as the last round left it. Fails if anything in it is another writer's.
async fn check_ours(
    entry: &Entry,
    folder: &MirrorFolder,
    files: &Files,
    kept: Option<&Kept>,
) -> Result<bool> {
    let foreign = |path: &str| folder.not_ours(METADATA_FOLDER, format_args!("another writer made {path}"));
    let newest = versions(files).pop();
    let has_begun = kept.is_some() || newest.is_some();
    let may_be_ours = |(path, file): &(&String, &FileInfo)| {
        path.starts_with(COPIES)
            || version_of(path).is_some()
            || file.location.name().starts_with('.')
            || (has_begun && [HINT, CONVERSION_LOG].contains(&path.as_str()))
    };
    if let Some((path, _)) = files.iter().find(|file| !may_be_ours(file)) {
        return Err(foreign(path));
    }
    if kept.is_some_and(|kept| kept.listing == listing_up_to(files, u64::MAX)) {
        return Ok(true);
    }
    if let Some((version, file)) = newest {
        let content = folder.store.get(&file.location, MAX_METADATA_BYTES).await?;
        let signed = compute(move || {
            Ok(TableMetadata::parse(&content).ok().and_then(|mut it| it.properties.swap_remove(SIGNATURE)))
        });
        if signed.await? != Some(signature(entry, version)) {
            return Err(foreign(&path_of(version)));
        }
    }
    Ok(false)
}

impl Catalog {
    pub(super) async fn update_iceberg_metadata(
        &self,
        call: &Call,
        entry: Entry,
        folder: &MirrorFolder,
        kept: Option<&Kept>,
    ) -> Result<Kept> {
        // Listed before the table is loaded, so that whoever makes the next version has the newer table.
        let files = folder.list(METADATA_FOLDER).await?;
        let is_untouched = check_ours(&entry, folder, &files, kept).await?;
        let loaded = self.open(call, entry).await?;
        let (entry, source) = (&loaded.entry, loaded.document.tag.clone());
        let newest = versions(&files).pop().map(|(version, _)| version);
        let current = kept.filter(|kept| kept.source == source && newest == Some(kept.version));
        if let Some(kept) = current.filter(|_| is_untouched) {
            folder.replace(HINT, kept.version.to_string().into()).await?;
            return Ok(kept.clone());
        }

        let output = entry.generated_area().ok_or_else(|| Error::internal("A conversion has no folder"))?;
        let (originals, table) = (self.store_of([output]).await?, loaded.document.table().await?);
        let mut copier = Copier::new(table.clone(), &originals, &output.folder, folder, &files, is_untouched);
        if !entry.extra_areas.is_empty() {
            copier.refuse_data_outside().await?;
        }
        let mut copy = copier.copy_table().await?;

        let version = match current {
            Some(kept) => kept.version,
            None => newest.max(kept.map(|kept| kept.version)).map_or(1, |last| last.saturating_add(1)),
        };
        if current.is_none() {
            copy.properties.retain(|key, _| !WRITE_PATHS.contains(&key.as_str()));
            copy.properties.insert(SIGNATURE.to_owned(), signature(entry, version));
            if !folder.create(&path_of(version), compute(move || copy.to_json()).await?.into()).await? {
                return Err(Error::unavailable(format!("Someone else has just made {}", path_of(version))));
            }
        }
        folder.replace(HINT, version.to_string().into()).await?;

        // A copy lasts as long as its original, which is the grace period after its last snapshot.
        let remaining: Vec<_> = originals.list(&output.folder).try_collect().await?;
        let remaining: HashSet<_> =
            remaining.iter().filter_map(|file| copier.path_of_copy(&file.location)).collect();
        let orphans = files.iter().filter(|(path, _)| path.starts_with(COPIES) && !remaining.contains(*path));
        let (earlier, expiry) = (versions(&files), now_ms() - self.settings.translation_grace_ms);
        let superseded =
            earlier.iter().zip(earlier.iter().skip(1)).filter(|(_, (_, next))| next.modified_ms < expiry);
        let unneeded = superseded.map(|((_, file), _)| *file).chain(orphans.map(|(_, file)| file));
        let unneeded = unneeded.map(|file| file.location.clone()).collect();
        folder.delete(unneeded, CONCURRENT_REQUESTS).await?;

        // Asked after the deletions, but only of what this round knows to be whole.
        let files = folder.list(METADATA_FOLDER).await?;
        let listing =
            if copier.is_all_in(&files, &remaining) { listing_up_to(&files, version) } else { String::new() };
        Ok(Kept { version, source_version: ConversionLog::of(entry)?.converted_version, source, listing })
    }
}

pub(super) async fn clear(entry: &Entry, folder: &MirrorFolder, kept: Option<&Kept>) -> Result<()> {
    let files = folder.list(METADATA_FOLDER).await?;
    check_ours(entry, folder, &files, kept).await?;
    // Oldest first, so that a reader meanwhile gets the newest version or none.
    let first = [HINT, CONVERSION_LOG].into_iter().filter_map(|path| files.get(path));
    let first = first.chain(versions(&files).into_iter().map(|(_, file)| file));
    let first = first.map(|file| file.location.clone()).collect();
    folder.delete(first, 1).await?;
    let copies = files.into_iter().filter(|(path, _)| path.starts_with(COPIES));
    folder.delete(copies.map(|(_, file)| file.location).collect(), CONCURRENT_REQUESTS).await
}
