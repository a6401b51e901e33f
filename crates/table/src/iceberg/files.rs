//! The data files of a snapshot, and those in which two snapshots differ.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use sandur_core::error::Result;
use sandur_core::memory::pools;
use sandur_iceberg::manifest::{ManifestContent, ManifestFile};
use sandur_iceberg::scan::{FileTask, ScanOptions, ScanScope, TableReader};
use sandur_iceberg::snapshot::Snapshot;

/// About how much larger entries are in memory than in a manifest.
const MANIFEST_GROWTH: usize = 8;
/// How many manifests a reader has open at once.
const OPEN_MANIFESTS: usize = 16;
/// What an entry of the cache takes beside its files.
const ENTRY_BYTES: usize = 1 << 10;

pub(super) fn data_key(task: &FileTask) -> String {
    let file = task.data.file();
    format!("{:?}", (&file.path, file.file_size_in_bytes, file.record_count, file.spec_id, &file.partition))
}

pub(super) fn deletes_key(task: &FileTask) -> String {
    let deletes = task.deletes.iter().map(|delete| {
        let file = delete.file();
        (&file.path, file.file_size_in_bytes, file.content_offset, &file.equality_ids)
    });
    format!("{:?}", deletes.sorted().collect_vec())
}

/// About the memory that listing the files of `manifests` takes.
pub fn listing_bytes<'m>(manifests: impl IntoIterator<Item = &'m ManifestFile>) -> usize {
    let lengths = manifests.into_iter().map(|manifest| usize::try_from(manifest.length).unwrap_or(0));
    lengths.fold(0, usize::saturating_add).saturating_mul(MANIFEST_GROWTH)
}

pub(super) async fn tasks_in(
    reader: &TableReader,
    manifests: Vec<ManifestFile>,
) -> Result<BoxStream<'static, Result<FileTask>>> {
    let tasks = reader.plan_scope(ScanScope::of(manifests), ScanOptions::default()).await?;
    let without_metrics = |mut task: FileTask| {
        task.data.entry.file.metrics = Default::default();
        task
    };
    Ok(tasks.map_ok(without_metrics).boxed())
}

/// For a caller who keeps no task. The stream holds memory for the deletes, and for the manifests that are open.
pub(super) async fn stream_tasks(
    reader: &TableReader,
    snapshot: &Snapshot,
) -> Result<BoxStream<'static, Result<FileTask>>> {
    let manifests = reader.manifests(snapshot).await?;
    let memory = pools().file_lists.reserve(streaming_bytes(&manifests)).await;
    let hold_memory = move |task: FileTask| {
        let _held = &memory;
        task
    };
    Ok(tasks_in(reader, manifests).await?.map_ok(hold_memory).boxed())
}

fn streaming_bytes(manifests: &[ManifestFile]) -> usize {
    let deletes = manifests.iter().filter(|manifest| manifest.content == ManifestContent::Deletes);
    listing_bytes(deletes.chain(manifests.iter().take(OPEN_MANIFESTS)))
}

/// The files that only `old` has as they are, and those that only `new` has; and their size in memory.
pub(super) async fn changed_files(
    reader: TableReader,
    old: Option<&Snapshot>,
    new: &Snapshot,
) -> Result<(Arc<[Vec<FileTask>; 2]>, usize)> {
    let mut after = reader.manifests(new).await?;
    let mut before = match old {
        Some(old) => reader.manifests(old).await?,
        None => Vec::new(),
    };
    drop_shared_data(&mut before, &mut after);
    let _memory = pools().file_lists.reserve(listing_bytes(before.iter().chain(&after))).await;
    let (before, after) = futures::try_join!(tasks_in(&reader, before), tasks_in(&reader, after))?;

    // The sides are read in turn, so that files in a similar order cancel before many are held.
    let mut sides = [before.fuse(), after.fuse()];
    let mut unmatched = [HashMap::<(String, String), Vec<FileTask>>::new(), HashMap::new()];
    while sides.iter().any(|tasks| !tasks.is_done()) {
        for (side, tasks) in sides.iter_mut().enumerate() {
            let Some(task) = tasks.try_next().await? else { continue };
            match unmatched[1 - side].entry((data_key(&task), deletes_key(&task))) {
                Entry::Occupied(same) if same.get().len() == 1 => drop(same.remove()),
                Entry::Occupied(mut same) => drop(same.get_mut().pop()),
                Entry::Vacant(other) => {
                    let key = other.into_key();
                    unmatched[side].entry(key).or_default().push(task);
                }
            }
        }
    }
    let changed = unmatched.map(|tasks| tasks.into_values().flatten().collect_vec());
    let tasks = changed.iter().flatten();
    let deletes = tasks.clone().flat_map(|task| &task.deletes).unique_by(|delete| Arc::as_ptr(delete).addr());
    let files = tasks.clone().map(|task| &task.data).chain(deletes.map(|delete| &**delete));
    let bytes = files.map(|live| live.file().size_in_memory() + live.location.as_str().len()).sum::<usize>()
        + tasks.map(|task| size_of_val(&*task.deletes)).sum::<usize>();
    Ok((Arc::new(changed), ENTRY_BYTES + bytes))
}

/// Under the same deletes, a data manifest that both snapshots list holds the same rows in both.
fn drop_shared_data(before: &mut Vec<ManifestFile>, after: &mut Vec<ManifestFile>) {
    let key = |manifest: &ManifestFile| (manifest.path.clone(), manifest.sequence_number);
    let counts = |manifests: &[ManifestFile], content: ManifestContent| {
        manifests.iter().filter(|manifest| manifest.content == content).map(key).counts()
    };
    if counts(before, ManifestContent::Deletes) != counts(after, ManifestContent::Deletes) {
        return;
    }
    let earlier = counts(before, ManifestContent::Data);
    let later = counts(after, ManifestContent::Data);
    let shared: HashSet<_> =
        earlier.iter().filter(|(key, count)| later.get(*key) == Some(*count)).map(|(key, _)| key).collect();
    for manifests in [before, after] {
        manifests.retain(|manifest| !shared.contains(&key(manifest)));
        if manifests.iter().all(|manifest| manifest.content == ManifestContent::Deletes) {
            manifests.clear();
        }
    }
}
