//! Makes the entries of Delta files, from their footers or from what is known of them already.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::cpu::{compute, spawned};
use sandur_core::error::{Error, Result};
use sandur_delta::{Add, DeletionVector, FileKey, resolve};
use sandur_iceberg::manifest::{DataFile, ManifestEntry};
use sandur_parquet::Footer;
use sandur_parquet::repair::Repair;
use sandur_storage::{Location, Store};

use super::context::SnapshotContext;
use super::known::{KnownFile, KnownFiles};
use super::output::lock;
use crate::footers::read_all;
use crate::rules::to_iceberg::{Entry, Facts, Inspector, LoggedFile, StoredCopy, WantedRepair, fingerprint};

const CONCURRENT_SCANS: usize = 16;

/// A Delta file whose facts are known.
pub struct Inspected {
    pub key: FileKey,
    pub source: Location,
    pub vector: Option<Box<DeletionVector>>,
    pub known: KnownFile,
    pub entry: ManifestEntry,
    /// Set until the copy exists as which the file is served.
    pub wanted: Option<WantedRepair>,
}

/// A Delta file as the log gives it.
struct Pending {
    /// In its batch.
    position: usize,
    key: FileKey,
    logged: LoggedFile,
    vector: Option<Box<DeletionVector>>,
    known: Option<KnownFile>,
    needs_footer: bool,
}

impl SnapshotContext {
    pub async fn inspect(self: &Arc<Self>, adds: Vec<(FileKey, Add)>) -> Result<Vec<Inspected>> {
        let context = self.clone();
        let by_the_log = move || {
            let mut files = Vec::with_capacity(adds.len());
            for (position, (key, add)) in adds.into_iter().enumerate() {
                files.push(context.pending(position, key, add)?);
            }
            Ok(files)
        };
        let files = self.read_footers(compute(by_the_log).await?).await?;
        let context = self.clone();
        compute(move || {
            let mut inspected = Vec::with_capacity(files.len());
            for file in files {
                inspected.push(context.finish(file)?);
            }
            Ok(inspected)
        })
        .await
    }

    /// What is known of files that a manifest lists, if each needs no repair and is listed as it would be now.
    pub async fn confirm(self: &Arc<Self>, listed: Vec<(u128, DataFile)>) -> Result<Option<Vec<KnownFile>>> {
        let mut files = Vec::with_capacity(listed.len());
        for (position, (path, file)) in listed.iter().enumerate() {
            let logged = self.plan.listed(file)?;
            self.source.check(&logged.location)?;
            let key = FileKey { path: *path, vector: 0 };
            files.push(Pending { position, key, logged, vector: None, known: None, needs_footer: true });
        }
        let files = self.read_footers(files).await?;
        let context = self.clone();
        compute(move || {
            let mut confirmed = Vec::with_capacity(files.len());
            for (file, (_, listed)) in files.into_iter().zip(listed) {
                let Inspected { known, entry, wanted, .. } = context.finish(file)?;
                if wanted.is_some() || entry.file != (DataFile { first_row_id: None, ..listed }) {
                    return Ok(None);
                }
                confirmed.push(known);
            }
            Ok(if context.better_hints().is_none() { Some(confirmed) } else { None })
        })
        .await
    }

    fn pending(&self, position: usize, key: FileKey, add: Add) -> Result<Pending> {
        let location = resolve(&self.folder, &add.path)?;
        self.source.check(&location)?;
        let vector = if key.vector == 0 { None } else { add.deletion_vector.clone() };
        let logged = self.plan.logged(add, location)?;
        let known = self.known.file(key.path);
        let is_enough = |known: &KnownFile| {
            known.claims == logged.claims && self.assessment(&known.facts).suffices(&self.plan, &logged)
        };
        let needs_footer = !known.as_ref().is_some_and(is_enough);
        Ok(Pending { position, key, logged, vector, known, needs_footer })
    }

    /// Gives the files in the same order, each with what is known of it.
    async fn read_footers(&self, files: Vec<Pending>) -> Result<Vec<Pending>> {
        let mut done = Vec::with_capacity(files.len());
        let mut wanted = Vec::with_capacity(files.len());
        for file in files {
            if file.needs_footer {
                let location = file.logged.location.clone();
                let size = file.logged.size;
                wanted.push((file, location, size));
            } else {
                done.push(file);
            }
        }
        let mut learner =
            Learner { known: self.known.clone(), inspector: Inspector::new(self.plan.clone()), last: None };
        let mut of_batch = learner.clone();
        let examine = move |file: Pending, _: Location, footer: Footer| of_batch.examine(file, footer);
        let mut examined = read_all(&self.source, wanted, &self.progress, examine);
        let mut scans = Vec::new();
        while let Some((file, unsettled)) = examined.try_next().await? {
            match unsettled {
                Some((footer, leaves)) => scans.push(scan(self.source.clone(), file, footer, leaves)),
                None => done.push(file),
            }
        }
        let mut scans = stream::iter(scans).map(spawned).buffered(CONCURRENT_SCANS).boxed();
        while let Some((mut file, footer)) = scans.try_next().await? {
            learner.learn(&mut file, footer);
            done.push(file);
        }
        done.sort_unstable_by_key(|file| file.position);
        self.known
            .remember(done.iter().filter(|file| file.needs_footer).filter_map(|file| file.known.clone()));
        Ok(done)
    }

    fn finish(&self, pending: Pending) -> Result<Inspected> {
        let Pending { key, logged, vector, known, .. } = pending;
        let mut known = known.ok_or_else(|| Error::internal("A footer was not read"))?;
        let source = logged.location.clone();
        let assessment = self.assessment(&known.facts);
        let Entry { file, repair, better_hints } =
            self.plan.entry(logged, &assessment, (known.rows, known.size), &self.folder)?;
        if let Some(hints) = better_hints {
            self.improve_hints(hints);
        }
        if known.facts.reasons().is_some() {
            known.facts = self.known.share(Arc::new(known.facts.without_copy()));
            known.copy = None;
        }
        let entry = ManifestEntry::added(self.stamp.snapshot_id, file);
        let mut file = Inspected { key, source, vector, known, entry, wanted: repair };
        if let Some((repair, copy)) = self.present_copy(&file)? {
            self.serve_as(&mut file, &repair, copy);
        }
        Ok(file)
    }

    /// A copy that exists and has what the file wants, with the repair that made it.
    fn present_copy(&self, file: &Inspected) -> Result<Option<(Repair, Arc<StoredCopy>)>> {
        let Some(wanted) = &file.wanted else { return Ok(None) };
        for repair in wanted.earlier_repair(&self.plan).into_iter().chain([wanted.repair()]) {
            if let Some(copy) = self.known.copy(file.key.path, fingerprint(&repair, file.known.size)?) {
                return Ok(Some((repair, copy)));
            }
        }
        Ok(None)
    }

    /// Lists `copy`, which `repair` made, in the file's place.
    pub fn serve_as(&self, file: &mut Inspected, repair: &Repair, copy: Arc<StoredCopy>) {
        let Some(wanted) = file.wanted.take() else { return };
        if !self.dry_run {
            file.entry.file.path.clone_from(&copy.path);
            file.entry.file.file_size_in_bytes = copy.written.size.try_into().unwrap_or(0);
        }
        lock(&self.listed_copies).insert(copy.path.clone());
        file.known.facts = self.known.share(Arc::new(wanted.facts_with(repair)));
        file.known.copy = Some(copy);
        self.known.remember([file.known.clone()]);
    }
}

/// Makes the facts of one file after another.
#[derive(Clone)]
struct Learner {
    known: Arc<KnownFiles>,
    inspector: Inspector,
    /// The facts of the file before, which most files have too: as they were made, and as they are shared.
    last: Option<(Facts, Arc<Facts>)>,
}

impl Learner {
    /// Gives the footer back if the values of some leaves must be read first, with those leaves.
    fn examine(&mut self, mut file: Pending, footer: Footer) -> (Pending, Option<(Footer, Vec<usize>)>) {
        let leaves = self.inspector.leaves_to_scan(&file.logged, &footer);
        if !leaves.is_empty() {
            return (file, Some((footer, leaves)));
        }
        self.learn(&mut file, footer);
        (file, None)
    }

    fn learn(&mut self, file: &mut Pending, footer: Footer) {
        let rows = footer.rows;
        let size = footer.size;
        let mut facts = self.inspector.facts(&file.logged, footer);
        if let Some(earlier) = &file.known {
            facts = facts.with_copy_of(&earlier.facts);
        }
        let facts = match &self.last {
            Some((same, shared)) if *same == facts => shared.clone(),
            _ => {
                let shared = self.known.share(Arc::new(facts.clone()));
                self.last = Some((facts, shared.clone()));
                shared
            }
        };
        let claims = file.logged.claims;
        file.known = Some(KnownFile { path: file.key.path, claims, rows, size, facts, copy: None });
    }
}

async fn scan(
    store: Store,
    file: Pending,
    mut footer: Footer,
    leaves: Vec<usize>,
) -> Result<(Pending, Footer)> {
    footer.scan_ranges(&store, &file.logged.location, &leaves).await?;
    Ok((file, footer))
}
