//! Expires a managed Iceberg table's snapshots, and finds the files that the others need.

use std::collections::HashSet;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::expiry::Expiry;
use super::inventory::{Inventory, Layout};
use super::options::DEFAULT_RETENTION_MS;
use super::{Report, Run, delta, refuse_if_gc_disabled};
use crate::catalog::{IcebergBase, Sweep, Writable};
use crate::delta::{Log, path_hash};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::manifest::{ManifestFile, ReadBudget};
use crate::iceberg::scan::TableReader;
use crate::iceberg::snapshot::SharedSnapshot;
use crate::state::Kind;
use crate::storage::Location;
use crate::upkeep::attempts::{Attempts, commit_deadline};

const CONCURRENT_LISTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A branch or tag points at it, so all its files must exist.
    Head,
    Kept,
    Expired,
}

struct Survey<'a> {
    run: &'a Run,
    inventory: Inventory,
    /// The hashes of the lists and manifests whose files have been kept.
    kept: HashSet<u128>,
    retired: HashSet<u128>,
}

pub(super) async fn survey(
    run: &Run,
    table: &Writable,
    sweep: &Sweep,
    report: &mut Report,
) -> Result<Inventory> {
    let (_, base) = current(run).await?;
    let fields = base.reader.metadata().partition_specs.iter().flat_map(|spec| &spec.fields);
    let layout = Layout { kind: Kind::Managed, partition_names: fields.map(|it| it.name.clone()).collect() };
    let retention = run.work.options.retention(DEFAULT_RETENTION_MS);
    let inventory = Inventory::take(run, sweep, &layout, retention).await?;
    let is_mirror = |folder: &Location| sweep.has_mirror && *folder == table.entry.area.folder;
    if let Some(folder) = inventory.delta_logs.iter().find(|folder| !is_mirror(folder)) {
        let message = format!(
            "{folder}/_delta_log is no running mirror of this table, and its readers may need other files. If it \
             isn't needed, remove that folder"
        );
        return Err(Error::refused("folder-shared", message));
    }

    // Everything is read before anything expires, so that a damaged table keeps its history.
    let mut survey = Survey { run, inventory, kept: HashSet::new(), retired: HashSet::new() };
    let (table, base) = current(run).await?;
    let mut expiry = Expiry::of(base.reader.metadata(), run.started_ms)?;
    survey.keep_table(&table, &base.reader, &expiry).await?;
    let expiring =
        base.reader.metadata().snapshots.iter().filter(|it| expiry.snapshots.contains(&it.snapshot_id));
    survey.visit(&base.reader, expiring.cloned().collect(), Role::Expired).await?;

    if !run.work.options.dry_run {
        run.wait_for_other_jobs(sweep).await?;
        expiry = expire(run, &expiry).await?;
        // What may be deleted follows from the table as it now is, whatever became of the plan.
        let (table, base) = current(run).await?;
        survey.keep_table(&table, &base.reader, &Expiry::default()).await?;
    }
    (report.snapshots_expired, report.refs_expired) = (expiry.snapshots.len(), expiry.refs);

    // A mirror that has fallen behind goes on showing its last version.
    let mut inventory = survey.inventory;
    for folder in inventory.delta_logs.clone() {
        let log = Log::list_recent(&table.store, &folder).await?;
        delta::keep_version(run, &mut inventory, &table.store, &folder, &log, log.mark()?.version).await?;
    }
    Ok(inventory)
}

async fn current(run: &Run) -> Result<(Writable, IcebergBase)> {
    let table = run.table().await?;
    let base = run.cleaner.catalog.iceberg_base(&run.call, &table).await?;
    check_gc_enabled(&base)?;
    Ok((table, base))
}

fn check_gc_enabled(base: &IcebergBase) -> Result<()> {
    refuse_if_gc_disabled(base.reader.metadata().properties.get("gc.enabled").map(String::as_str))
}

/// Commits as much of `planned` as the table's policy still allows, and returns that.
async fn expire(run: &Run, planned: &Expiry) -> Result<Expiry> {
    let (catalog, mut attempts) = (&run.cleaner.catalog, Attempts::default());
    loop {
        attempts.next().await?;
        run.stop_if_cancelled()?;
        let table = run.table().await?;
        let base = attempts.base(catalog, &run.call, &table).await?;
        check_gc_enabled(&base)?;
        let mut expiry = Expiry::of(base.reader.metadata(), run.started_ms)?;
        expiry.snapshots.retain(|id| planned.snapshots.contains(id));
        let proposal = expiry.proposal(base.reader.metadata());
        if expiry.is_empty()
            || catalog.commit_proposal(&run.call, &table, &base, proposal, commit_deadline()).await?
        {
            return Ok(expiry);
        }
    }
}

/// A reader with a budget of its own: that is meant for one snapshot, not for a whole history.
fn renewed(reader: &TableReader) -> TableReader {
    TableReader::new(reader.shared_metadata(), reader.paths().clone(), ReadBudget::default())
}

type Listed = (SharedSnapshot, Result<Vec<ManifestFile>>);

fn lists(reader: TableReader, snapshots: Vec<SharedSnapshot>) -> BoxStream<'static, Result<Listed>> {
    let read = move |snapshot: SharedSnapshot| {
        let reader = renewed(&reader);
        crate::cpu::ahead(async move {
            let manifests = reader.manifests(&snapshot).await;
            Ok((snapshot, manifests))
        })
    };
    stream::iter(snapshots).map(read).buffered(CONCURRENT_LISTS).boxed()
}

impl Survey<'_> {
    /// Keeps all that the table would name after `expiry`.
    async fn keep_table(&mut self, table: &Writable, reader: &TableReader, expiry: &Expiry) -> Result<()> {
        let metadata = reader.metadata();
        let statistics = metadata.statistics.iter().map(|it| (it.snapshot_id, &it.statistics_path));
        let of_partitions =
            metadata.partition_statistics.iter().map(|it| (it.snapshot_id, &it.statistics_path));
        for (snapshot, path) in statistics.chain(of_partitions) {
            match expiry.snapshots.contains(&snapshot) {
                true => Location::parse(path).iter().for_each(|file| self.inventory.retire(file)),
                false => self.inventory.keep(&Location::parse(path)?),
            }
        }
        let logged = metadata.metadata_log.iter().map(|entry| &entry.metadata_file);
        for path in logged.chain(table.entry.pointer.iter().map(|pointer| &pointer.location)) {
            self.inventory.keep(&Location::parse(path)?);
        }
        let refs = metadata.refs.iter().filter(|(name, _)| !expiry.refs.contains(name));
        let heads: HashSet<_> = refs.map(|(_, reference)| reference.snapshot_id).collect();
        let staying = metadata.snapshots.iter().filter(|it| !expiry.snapshots.contains(&it.snapshot_id));
        let (heads, others): (Vec<_>, Vec<_>) =
            staying.cloned().partition(|it| heads.contains(&it.snapshot_id));
        self.visit(reader, heads, Role::Head).await?;
        self.visit(reader, others, Role::Kept).await
    }

    async fn visit(
        &mut self,
        reader: &TableReader,
        mut snapshots: Vec<SharedSnapshot>,
        role: Role,
    ) -> Result<()> {
        snapshots.retain(|it| it.manifest_list.as_ref().is_none_or(|list| self.is_new(list, role)));
        let mut lists = lists(reader.clone(), snapshots);
        while let Some((snapshot, manifests)) = lists.try_next().await? {
            let visited = match manifests {
                Ok(manifests) => self.visit_snapshot(&renewed(reader), &snapshot, manifests, role).await,
                Err(error) => Err(error),
            };
            match visited {
                // What is left of a snapshot that has lost its manifests goes as orphans.
                Err(error) if role == Role::Expired && error.kind() == ErrorKind::NoSuchFile => {}
                visited => visited.map_err(|error| {
                    error.context(format_args!(
                        "Cannot tell which files snapshot {} needs",
                        snapshot.snapshot_id
                    ))
                })?,
            }
        }
        Ok(())
    }

    /// Whether a list or manifest has yet to be read in this role.
    fn is_new(&mut self, path: &str, role: Role) -> bool {
        let hash = path_hash(path);
        if role == Role::Expired {
            !self.kept.contains(&hash) && self.retired.insert(hash)
        } else {
            self.kept.insert(hash)
        }
    }

    async fn visit_snapshot(
        &mut self,
        reader: &TableReader,
        snapshot: &SharedSnapshot,
        mut manifests: Vec<ManifestFile>,
        role: Role,
    ) -> Result<()> {
        manifests.retain(|manifest| self.is_new(&manifest.path, role));
        let paths: Vec<_> =
            manifests.iter().map(|it| it.path.clone()).chain(snapshot.manifest_list.clone()).collect();
        for path in paths {
            self.mark(&reader.paths().resolve(&path)?, role).await?;
        }
        let mut files = reader.live_files(manifests, false);
        while let Some(file) = files.try_next().await? {
            self.mark(&file.location, role).await?;
        }
        Ok(())
    }

    async fn mark(&mut self, file: &Location, role: Role) -> Result<()> {
        match role {
            Role::Head => self.inventory.require(file).await?,
            Role::Kept => self.inventory.keep(file),
            Role::Expired => self.inventory.retire(file),
        }
        self.run.stop_if_cancelled()
    }
}
