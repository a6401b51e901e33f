//! Applies one Delta commit to the manifests that it touches, and merges small ones on the way.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::cpu::spawned;
use sandur_core::error::Result;
use sandur_delta::{Add, Commit, FileKey, duplicate_file};
use sandur_iceberg::manifest::{DataFile, ManifestContent};

use super::batch::{Added, CONCURRENT_BATCHES, Translated};
use super::context::SnapshotContext;
use super::deletes::vector_of;
use super::files::{ListedFile, MANIFEST_ENTRIES, Manifest};
use super::index::{Index, Slot};
use super::output::{lock, lost};
use super::waiting::Waiting;
use crate::rules::to_iceberg::{Operation, StoredCopy, Turnover};

/// Manifests that are less than half full are merged once there are this many.
const MAX_SMALL_MANIFESTS: usize = if cfg!(test) { 4 } else { 16 };

/// The manifests of a new snapshot.
pub struct Outcome {
    pub manifests: Vec<Manifest>,
    /// Files that are in no manifest yet.
    pub waiting: Waiting,
    pub operation: Operation,
    pub turnover: Turnover,
}

struct Changes {
    context: Arc<SnapshotContext>,
    removes: HashSet<FileKey>,
    /// The vector of each touched data file that has one.
    vectors: HashMap<u128, u64>,
    effects: Mutex<Effects>,
}

#[derive(Default)]
struct Effects {
    /// Adds whose file hasn't been found in a manifest.
    unlisted: HashMap<u128, (FileKey, Add)>,
    /// Data files that were removed or added again, so that their old deletes must go.
    changed: HashSet<u128>,
    deletes: Vec<ListedFile>,
    dropped_copies: Vec<StoredCopy>,
    /// Whether a file that stays may have got rows back.
    may_restore_rows: bool,
}

pub async fn apply(
    context: &Arc<SnapshotContext>,
    current: &[Manifest],
    index: &Index,
    commit: Commit,
) -> Result<Outcome> {
    let Commit { adds, removes, changes_data, .. } = commit;
    let order: Vec<_> = adds.keys().map(|key| key.path).collect();
    let mut unlisted = HashMap::with_capacity(adds.len());
    for (key, add) in adds {
        if let Some((_, twin)) = unlisted.insert(key.path, (key, add)) {
            return Err(duplicate_file(&twin.path));
        }
    }
    let removed: Vec<_> = removes.iter().map(|key| key.path).collect();
    let (mut touched, of_removes) = try_join(
        index.slots_of(&context.output, order.clone().into_iter()),
        index.slots_of(&context.output, removed.into_iter()),
    )
    .await?;
    // If no manifest can list an added file, their footers needn't wait for the manifests to be read.
    let early = if touched.is_empty() { take_in_order(&mut unlisted, &order) } else { Vec::new() };
    touched.extend(of_removes);
    let (data_groups, mut manifests) = groups(current, ManifestContent::Data, &touched);
    let (delete_groups, kept) = groups(current, ManifestContent::Deletes, &touched);
    manifests.extend(kept);

    let mut new: Vec<FileKey> = early.iter().map(|(key, _)| *key).collect();
    let rewriting = rewrite(context.clone(), data_groups, delete_groups, removes, unlisted);
    let ((rewritten, delete_groups, mut effects), mut added) =
        try_join(rewriting, context.add_all(stream::iter([Ok(early)]).boxed())).await?;
    manifests.extend(rewritten);
    let late = take_in_order(&mut effects.unlisted, &order);
    // Either all new files are early, or none is.
    if !late.is_empty() {
        new = late.iter().map(|(key, _)| *key).collect();
        added = context.add_all(stream::iter([Ok(late)]).boxed()).await?;
    }
    let operation = match (!new.is_empty(), !effects.changed.is_empty()) {
        _ if !changes_data => Operation::Replace,
        (_, false) if new.iter().all(|key| key.vector == 0) => Operation::Append,
        (false, true) if !effects.may_restore_rows => Operation::Delete,
        _ => Operation::Overwrite,
    };
    let Added { manifests: added, deletes, waiting } = added;
    effects.deletes.extend(deletes);
    manifests.extend(added);
    manifests.extend(context.write_deletes(effects.deletes).await?);

    let mut dropped = Vec::new();
    for mut group in delete_groups {
        let before = dropped.len();
        for listed in group.listed.iter_mut().filter(|listed| effects.changed.contains(&listed.path)) {
            dropped.push(listed.entry.file.path.clone());
            listed.entry = listed.entry.clone().into_deleted(context.stamp.snapshot_id);
        }
        manifests.push(group.write(context, ManifestContent::Deletes, dropped.len() > before).await?);
    }
    let staying: HashSet<_> = manifests.iter().map(|manifest| &manifest.file.path).collect();
    dropped.extend(
        current.iter().map(|manifest| &manifest.file.path).filter(|path| !staying.contains(path)).cloned(),
    );
    let turnover = Turnover { dropped, dropped_copies: effects.dropped_copies, ..Turnover::default() };
    Ok(Outcome { manifests, waiting, operation, turnover })
}

fn take_in_order(adds: &mut HashMap<u128, (FileKey, Add)>, order: &[u128]) -> Vec<(FileKey, Add)> {
    order.iter().filter_map(|path| adds.remove(path)).collect()
}

/// Rewrites the data manifests, and reads those of deletes.
async fn rewrite(
    context: Arc<SnapshotContext>,
    data_groups: Vec<Vec<Manifest>>,
    delete_groups: Vec<Vec<Manifest>>,
    removes: HashSet<FileKey>,
    unlisted: HashMap<u128, (FileKey, Add)>,
) -> Result<(Vec<Manifest>, Vec<Group>, Effects)> {
    let reads: Vec<_> = delete_groups.into_iter().map(|group| read(context.clone(), group)).collect();
    let delete_groups: Vec<Group> =
        stream::iter(reads).buffered(CONCURRENT_BATCHES).boxed().try_collect().await?;
    let mut vectors = HashMap::new();
    for listed in delete_groups.iter().flat_map(|group| &group.listed) {
        vectors
            .insert(listed.path, vector_of(&listed.entry.file).ok_or_else(|| lost(&listed.entry.file.path))?);
    }
    let effects = Mutex::new(Effects { unlisted, ..Effects::default() });
    let changes = Arc::new(Changes { context, removes, vectors, effects });
    let rewrites: Vec<_> = data_groups.into_iter().map(|group| changes.clone().rewrite_data(group)).collect();
    let rewritten: Vec<_> =
        stream::iter(rewrites).map(spawned).buffered(CONCURRENT_BATCHES).boxed().try_collect().await?;
    let effects = std::mem::take(&mut *lock(&changes.effects));
    Ok((rewritten, delete_groups, effects))
}

/// The manifests to look into, grouped by the one that each will become, and those that stay as they are.
fn groups(
    all: &[Manifest],
    content: ManifestContent,
    touched: &HashSet<Slot>,
) -> (Vec<Vec<Manifest>>, Vec<Manifest>) {
    let live = all.iter().filter(|manifest| manifest.file.content == content && manifest.live_files() > 0);
    let is_small = |manifest: &Manifest| manifest.live_files() * 2 < MANIFEST_ENTRIES;
    let should_merge = live.clone().filter(|manifest| is_small(manifest)).count() >= MAX_SMALL_MANIFESTS;
    let mut groups = Vec::new();
    let mut kept = Vec::new();
    let mut bin = Vec::new();
    let mut in_bin = 0;
    for manifest in live.cloned() {
        if should_merge && is_small(&manifest) {
            if in_bin + manifest.live_files() > MANIFEST_ENTRIES {
                groups.push(std::mem::take(&mut bin));
                in_bin = 0;
            }
            in_bin += manifest.live_files();
            bin.push(manifest);
        } else if touched.contains(&manifest.slot) {
            groups.push(vec![manifest]);
        } else {
            kept.push(manifest);
        }
    }
    groups.extend((!bin.is_empty()).then_some(bin));
    (groups, kept)
}

/// The entries of one manifest, or of several that are being merged.
struct Group {
    only: Option<Manifest>,
    listed: Vec<ListedFile>,
}

async fn read(context: Arc<SnapshotContext>, mut manifests: Vec<Manifest>) -> Result<Group> {
    let partition_type = context.plan.partition_type()?;
    let read = move |manifest: Manifest| {
        manifest.read(context.output.clone(), context.known.clone(), partition_type.clone())
    };
    let listed =
        stream::iter(manifests.clone()).map(read).buffered(MAX_SMALL_MANIFESTS).boxed().try_concat().await?;
    let only = if manifests.len() == 1 { manifests.pop() } else { None };
    Ok(Group { only, listed })
}

impl Group {
    async fn write(
        self,
        context: &Arc<SnapshotContext>,
        content: ManifestContent,
        is_changed: bool,
    ) -> Result<Manifest> {
        match self.only {
            Some(manifest) if !is_changed => Ok(manifest),
            only => context.write(content, only.map(|manifest| manifest.slot), self.listed).await,
        }
    }
}

impl Changes {
    async fn rewrite_data(self: Arc<Self>, manifests: Vec<Manifest>) -> Result<Manifest> {
        let context = &self.context;
        let mut group = read(context.clone(), manifests).await?;
        let mut positions = Vec::new();
        let mut added_again = Vec::new();
        let mut is_changed = false;
        {
            let mut effects = lock(&self.effects);
            for (position, listed) in group.listed.iter_mut().enumerate() {
                let live = FileKey {
                    path: listed.path,
                    vector: self.vectors.get(&listed.path).copied().unwrap_or(0),
                };
                match (effects.unlisted.remove(&listed.path), self.removes.contains(&live)) {
                    (None, false) => continue,
                    (None, true) => self.remove(listed, &mut effects),
                    (Some((key, add)), false) if key != live => return Err(duplicate_file(&add.path)),
                    (Some((key, add)), _) => {
                        effects.may_restore_rows |= live.vector != 0 || key.vector == 0;
                        positions.push(position);
                        added_again.push((key, add));
                    }
                }
                context.known.remember(listed.known.clone());
                effects.changed.insert(listed.path);
                is_changed = true;
            }
        }
        if !added_again.is_empty() {
            self.add_again(&mut group.listed, positions, added_again).await?;
        }
        group.write(context, ManifestContent::Data, is_changed).await
    }

    fn remove(&self, listed: &mut ListedFile, effects: &mut Effects) {
        listed.entry = listed.entry.clone().into_deleted(self.context.stamp.snapshot_id);
        effects.dropped_copies.extend(listed.known.as_ref().and_then(|known| known.copy.as_deref().cloned()));
    }

    /// The rows are as old as they were, but the statistics may cover other ones now. A file that is to be
    /// served from another path gets a new entry.
    async fn add_again(
        &self,
        listed: &mut [ListedFile],
        positions: Vec<usize>,
        adds: Vec<(FileKey, Add)>,
    ) -> Result<()> {
        let inspected = self.context.inspect(adds.clone()).await?;
        let mut staying = Vec::new();
        let mut places = Vec::new();
        for (position, (key, add), file) in itertools::multizip((positions, adds, inspected)) {
            let old = &mut listed[position];
            if file.wanted.is_none() && file.entry.file.path == old.entry.file.path {
                staying.push(file);
                places.push(position);
                continue;
            }
            let mut effects = lock(&self.effects);
            self.remove(old, &mut effects);
            effects.unlisted.insert(key.path, (key, add));
        }
        let Translated { data, deletes } = self.context.translate(staying).await?;
        for (position, again) in places.into_iter().zip(data) {
            let old = &mut listed[position];
            old.entry.file = DataFile { first_row_id: old.entry.file.first_row_id, ..again.entry.file };
            old.known = again.known;
        }
        lock(&self.effects).deletes.extend(deletes);
        Ok(())
    }
}
