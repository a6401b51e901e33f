//! Tables and views: a name, a kind, folders, and a pointer that moves by compare-and-swap.

use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName, check_new_name};
use sandur_storage::Location;
use serde::{Deserialize, Serialize};

use super::sql::{Row, Sql, sql};
use super::{Area, Db, Id, Shortcut, StoredConversion, Tx};

/// Who decides an entry's current version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// An Iceberg table, by our pointer.
    Managed,
    /// An Iceberg view, by our pointer.
    View,
    /// A Delta table, by its log.
    Delta,
    /// An Iceberg table that another system writes, by the metadata files in its folder.
    IcebergFolder,
    /// An Iceberg table, by the pointer of another catalog.
    Remote,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Managed, Self::View, Self::Delta, Self::IcebergFolder, Self::Remote];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Managed => "managed",
            Self::View => "view",
            Self::Delta => "delta",
            Self::IcebergFolder => "iceberg-folder",
            Self::Remote => "remote",
        }
    }

    pub(super) fn of(row: &Row) -> Result<Self> {
        let kind = row.get::<&str>("kind")?;
        Self::ALL.into_iter().find(|known| known.as_str() == kind).ok_or_else(damaged)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Holds a folder for a create transaction that hasn't committed.
    Staged,
    Live,
    /// Dropped; holds its folders until their files are gone.
    Purging,
}

impl State {
    pub(super) const ALL: [Self; 3] = [Self::Staged, Self::Live, Self::Purging];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Staged => "staged",
            Self::Live => "live",
            Self::Purging => "purging",
        }
    }
}

/// A metadata file, and the SHA-256 of its bytes: engines can overwrite the file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pointer {
    /// As engines are told it.
    pub location: String,
    pub hash: String,
}

/// An extra root of a managed table: a folder that it may read files from, and doesn't own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovedRoot {
    pub area: Area,
    /// Made at the approval. Ids sort by age.
    pub added: Id,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Entry {
    pub id: Id,
    pub identifier: Identifier,
    /// The ids from the warehouse down to this entry, both included.
    pub lineage: Vec<Id>,
    pub kind: Kind,
    pub area: Area,
    /// Where else its files may lie: earlier locations, custom paths, a linked table's extra roots.
    pub extra_areas: Vec<Area>,
    /// No part of [`Self::areas`], all of which a managed table owns, writes in and deletes from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approved_roots: Vec<ApprovedRoot>,
    pub pointer: Option<Pointer>,
    pub shortcut: Option<Shortcut>,
    /// Whether its property `sandur.protected` was last set to true through the catalog.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected: bool,
    /// Grows with every change to the row.
    pub revision: i64,
    #[serde(skip)]
    pub conversion: Option<StoredConversion>,
}

pub struct NewEntry<'a> {
    pub entry: &'a Entry,
    pub state: State,
    pub created_by: &'a str,
}

impl Entry {
    /// An entry that isn't stored yet, in the namespace whose lineage is `above`.
    pub fn new(id: Id, above: &[Id], identifier: Identifier, kind: Kind, area: Area) -> Self {
        Self {
            id,
            identifier,
            lineage: [above, &[id]].concat(),
            kind,
            area,
            extra_areas: Vec::new(),
            approved_roots: Vec::new(),
            pointer: None,
            shortcut: None,
            protected: false,
            revision: 0,
            conversion: None,
        }
    }

    pub fn areas(&self) -> impl Iterator<Item = &Area> + Clone {
        std::iter::once(&self.area).chain(&self.extra_areas)
    }

    pub fn approved_areas(&self) -> impl Iterator<Item = &Area> + Clone {
        self.approved_roots.iter().map(|root| &root.area)
    }

    fn stored_roots(&self) -> Option<&Vec<ApprovedRoot>> {
        if self.approved_roots.is_empty() { None } else { Some(&self.approved_roots) }
    }

    /// Where its view in the other format is, once a conversion has succeeded.
    pub fn generated_area(&self) -> Option<&Area> {
        self.conversion.as_ref()?.output.as_ref()
    }

    /// What an Iceberg reader needs: its own areas, its approved roots, and then a Delta table's generated
    /// metadata if that is elsewhere.
    pub fn iceberg_areas(&self) -> Vec<&Area> {
        let generated = if self.kind == Kind::Delta { self.generated_area() } else { None };
        let elsewhere = generated.filter(|area| !self.area.folder.contains(&area.folder));
        self.areas().chain(self.approved_areas()).chain(elsewhere).collect()
    }

    pub fn is_discovered(&self) -> bool {
        self.shortcut.as_ref().is_some_and(|shortcut| shortcut.discovered)
    }

    fn namespace_id(&self) -> Option<String> {
        self.lineage.iter().rev().nth(1).map(Id::to_string)
    }
}

/// What [`entry`] reads, of the entry `e`, its namespace `n` and its conversion `c`.
macro_rules! entry_columns {
    () => {
        "e.id, e.name, e.kind, e.areas, e.metadata_location, e.metadata_hash, e.shortcut, e.revision, \
         e.approved_roots, e.protected, n.path, n.lineage, c.revision AS conversion_revision, c.output, c.record"
    };
}
pub(super) use entry_columns;

macro_rules! select_entries {
    ($rest:literal) => {
        sql(concat!(
            "SELECT ",
            entry_columns!(),
            " FROM entries e JOIN namespaces n ON n.id = e.namespace_id \
             LEFT JOIN conversions c ON c.entry_id = e.id ",
            $rest
        ))
    };
}

fn select_linked(namespace: Id) -> Sql {
    select_entries!("WHERE e.namespace_id = $1 AND e.state = 'live' AND e.shortcut IS NOT NULL").id(namespace)
}

fn damaged() -> Error {
    Error::internal("A stored table is damaged, or was written by a newer Sandur")
}

pub(super) fn entry(row: &Row) -> Result<Entry> {
    let kind = Kind::of(row)?;
    let mut areas = row.json::<Vec<Area>>("areas")?.into_iter();
    let identifier =
        Identifier { namespace: NamespaceName::from_path(row.get::<&str>("path")?)?, name: row.get("name")? };
    let above: Vec<Id> = row.json("lineage")?;
    let entry = Entry::new(row.id("id")?, &above, identifier, kind, areas.next().ok_or_else(damaged)?);
    let pointer = row.get::<Option<String>>("metadata_location")?.zip(row.get("metadata_hash")?);
    let conversion = match row.get::<Option<i64>>("conversion_revision")? {
        Some(revision) => {
            Some(StoredConversion { revision, output: row.json("output")?, record: row.get("record")? })
        }
        None => None,
    };
    Ok(Entry {
        extra_areas: areas.collect(),
        approved_roots: row.json::<Option<_>>("approved_roots")?.unwrap_or_default(),
        pointer: pointer.map(|(location, hash)| Pointer { location, hash }),
        shortcut: row.json("shortcut")?,
        protected: row.get::<i64>("protected")? != 0,
        revision: row.get("revision")?,
        conversion,
        ..entry
    })
}

impl Db {
    pub async fn entry(&self, id: Id) -> Result<Option<Entry>> {
        select_entries!("WHERE e.id = $1 AND e.state = 'live'").id(id).optional(&self.readers, entry).await
    }

    /// The table that a run converts. `None` if either is gone, or another replica has an earlier run that is live.
    pub async fn entry_of_run(&self, run: Id, now_ms: i64) -> Result<Option<Entry>> {
        select_entries!(
            "JOIN conversion_runs r ON r.entry_id = e.id WHERE r.id = $1 AND e.state = 'live' AND NOT EXISTS \
             (SELECT 1 FROM conversion_runs other WHERE other.entry_id = e.id AND other.id < r.id \
             AND other.replica <> r.replica AND other.expires_at > $2)"
        )
        .id(run)
        .bind(now_ms)
        .optional(&self.readers, entry)
        .await
    }

    /// The creates of this name that `created_by` has staged and not committed, newest first.
    pub async fn staged_entries(&self, namespace: Id, name: &str, created_by: &str) -> Result<Vec<Entry>> {
        select_entries!(
            "WHERE e.namespace_id = $1 AND e.state = 'staged' AND e.name = $2 AND e.created_by = $3 \
             ORDER BY e.created_at DESC"
        )
        .id(namespace)
        .bind(name)
        .bind(created_by)
        .all(&self.readers, entry)
        .await
    }

    /// The ids and names of a namespace's views, or of its tables, that sort after `after`, in order.
    pub async fn entry_names(
        &self,
        namespace: Id,
        views: bool,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(Id, String)>> {
        // Two texts, since Postgres would misjudge a test against a parameter, and sort the whole namespace.
        sql(if views {
            "SELECT id, name FROM entries WHERE namespace_id = $1 AND state = 'live' AND name > $2 \
             AND kind = 'view' ORDER BY name LIMIT $3"
        } else {
            "SELECT id, name FROM entries WHERE namespace_id = $1 AND state = 'live' AND name > $2 \
             AND kind <> 'view' ORDER BY name LIMIT $3"
        })
        .id(namespace)
        .bind(after)
        .bind(limit)
        .all(&self.readers, |row| Ok((row.id("id")?, row.get("name")?)))
        .await
    }

    pub async fn linked_entries(&self, namespace: Id) -> Result<Vec<Entry>> {
        select_linked(namespace).all(&self.readers, entry).await
    }

    pub async fn shortcut_entries(&self, warehouse: Id) -> Result<Vec<Entry>> {
        select_entries!("WHERE n.warehouse_id = $1 AND e.state = 'live' AND e.shortcut IS NOT NULL")
            .id(warehouse)
            .all(&self.readers, entry)
            .await
    }

    /// A warehouse's tables that sort after the table `after.1` of the namespace path `after.0`, in order.
    pub async fn tables_of_warehouse(
        &self,
        warehouse: Id,
        after: (&str, &str),
        limit: i64,
    ) -> Result<Vec<Entry>> {
        select_entries!(
            "WHERE n.warehouse_id = $1 AND e.state = 'live' AND e.kind <> 'view' \
             AND n.path >= $2 AND (n.path > $2 OR e.name > $3) ORDER BY n.path, e.name LIMIT $4"
        )
        .id(warehouse)
        .bind(after.0)
        .bind(after.1)
        .bind(limit)
        .all(&self.readers, entry)
        .await
    }

    /// Folders of linked tables above, at or below `folder`; at most 100.
    pub async fn linked_folders_overlapping(&self, folder: &Location) -> Result<Vec<Location>> {
        let candidates = super::folders::overlapping!(
            "SELECT folder FROM entries WHERE shortcut IS NOT NULL",
            "folder",
            folder
        );
        candidates.all(&self.readers, |row| row.location("folder")).await
    }

    /// The linked tables whose folder lies above, at or below `folder`, and all that have extra roots.
    pub async fn linked_entries_near(&self, folder: &Location) -> Result<Vec<Entry>> {
        select_entries!(
            "WHERE e.state = 'live' AND e.shortcut IS NOT NULL AND (e.areas LIKE '%},{%' \
             OR substr($1, 1, length(e.folder) + 1) = e.folder || '/' OR substr(e.folder, 1, length($1)) = $1)"
        )
        .bind(format!("{folder}/"))
        .all(&self.readers, entry)
        .await
    }

    /// The extra roots of all tables, linked or managed.
    pub async fn extra_roots(&self) -> Result<Vec<Area>> {
        // The pattern only spares us the many lists that hold one area.
        let lists = sql("SELECT areas FROM entries WHERE shortcut IS NOT NULL AND areas LIKE '%},{%'")
            .all(&self.readers, |row| row.json::<Vec<Area>>("areas"))
            .await?;
        let linked = lists.into_iter().flat_map(|areas| areas.into_iter().skip(1));
        Ok(linked.chain(self.approved_roots().await?.into_iter().map(|(root, _)| root.area)).collect())
    }

    /// Those of all managed tables, each with its table's lineage.
    pub async fn approved_roots(&self) -> Result<Vec<(ApprovedRoot, Vec<Id>)>> {
        let roots_of_table = |row: &Row| {
            let mut lineage: Vec<Id> = row.json("lineage")?;
            lineage.push(row.id("id")?);
            let roots = row.json::<Vec<ApprovedRoot>>("approved_roots")?.into_iter();
            Ok(roots.map(|root| (root, lineage.clone())).collect::<Vec<_>>())
        };
        let lists = sql("SELECT e.id, e.approved_roots, n.lineage FROM entries e \
                         JOIN namespaces n ON n.id = e.namespace_id WHERE e.approved_roots IS NOT NULL");
        Ok(lists.all(&self.readers, roots_of_table).await?.concat())
    }
}

impl Tx {
    /// As [`Db::linked_entries`].
    pub async fn linked_entries(&mut self, namespace: Id) -> Result<Vec<Entry>> {
        select_linked(namespace).all(self.connection(), entry).await
    }

    /// False if its name is taken.
    pub async fn insert_entry(&mut self, new: NewEntry<'_>) -> Result<bool> {
        let entry = new.entry;
        if !matches!(new.state, State::Purging) {
            check_new_name(&entry.identifier.name)?;
        }
        let inserted = sql("INSERT INTO entries (id, namespace_id, name, kind, state, folder, areas, metadata_location, \
                            metadata_hash, shortcut, revision, created_by, created_at, approved_roots, protected) \
                            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) \
                            ON CONFLICT DO NOTHING")
            .id(entry.id)
            .bind(entry.namespace_id())
            .bind(entry.identifier.name.as_str())
            .bind(entry.kind.as_str())
            .bind(new.state.as_str())
            .bind(entry.area.folder.as_str())
            .json(&entry.areas().collect::<Vec<_>>())
            .bind(entry.pointer.as_ref().map(|pointer| pointer.location.clone()))
            .bind(entry.pointer.as_ref().map(|pointer| pointer.hash.clone()))
            .optional_json(entry.shortcut.as_ref())
            .bind(entry.revision)
            .bind(new.created_by)
            .bind(now_ms())
            .optional_json(entry.stored_roots())
            .bind(i64::from(entry.protected));
        Ok(inserted.run(self.connection()).await? == 1)
    }

    /// Stores `entry` as live, if the stored one is exactly one revision behind it and not dropped.
    pub async fn swap_entry(&mut self, entry: &Entry) -> Result<bool> {
        let swapped =
            sql("UPDATE entries SET namespace_id = $3, name = $4, state = 'live', folder = $5, areas = $6, \
                           metadata_location = $7, metadata_hash = $8, shortcut = $9, approved_roots = $10, kind = $11, \
                           protected = $12, revision = $2 WHERE id = $1 AND revision = $2 - 1 AND state <> 'purging'")
            .id(entry.id)
            .bind(entry.revision)
            .bind(entry.namespace_id())
            .bind(entry.identifier.name.as_str())
            .bind(entry.area.folder.as_str())
            .json(&entry.areas().collect::<Vec<_>>())
            .bind(entry.pointer.as_ref().map(|pointer| pointer.location.clone()))
            .bind(entry.pointer.as_ref().map(|pointer| pointer.hash.clone()))
            .optional_json(entry.shortcut.as_ref())
            .optional_json(entry.stored_roots())
            .bind(entry.kind.as_str())
            .bind(i64::from(entry.protected));
        Ok(swapped.run(self.connection()).await? == 1)
    }

    /// Whether the entry is still as it was read. If so, it stays so until this transaction ends.
    pub async fn hold_entry(&mut self, entry: &Entry) -> Result<bool> {
        let held =
            sql("UPDATE entries SET revision = revision WHERE id = $1 AND revision = $2 AND state = 'live'");
        Ok(held.id(entry.id).bind(entry.revision).run(self.connection()).await? == 1)
    }

    /// Whether the entry is a linked one. If so, it stays so until this transaction ends.
    pub async fn hold_linked_entry(&mut self, id: Id) -> Result<bool> {
        let held = sql("UPDATE entries SET revision = revision WHERE id = $1 AND shortcut IS NOT NULL");
        Ok(held.id(id).run(self.connection()).await? == 1)
    }

    pub async fn delete_entry(&mut self, id: Id) -> Result<()> {
        sql("DELETE FROM entries WHERE id = $1").id(id).run(self.connection()).await.map(drop)
    }

    /// Removes an entry that isn't live, and so frees its folders.
    pub async fn forget_entry(&mut self, id: Id) -> Result<()> {
        sql("DELETE FROM entries WHERE id = $1 AND state <> 'live'")
            .id(id)
            .run(self.connection())
            .await
            .map(drop)
    }

    /// Frees the folders of dropped entries whose purge failed or was cancelled.
    pub async fn forget_abandoned_purges(&mut self, job_kind: &str) -> Result<()> {
        sql("DELETE FROM entries WHERE state = 'purging' AND namespace_id IS NULL AND NOT EXISTS \
             (SELECT 1 FROM jobs WHERE finished_at IS NULL AND jobs.kind = $1 \
             AND arguments LIKE '%' || entries.id || '%')")
        .bind(job_kind)
        .run(self.connection())
        .await
        .map(drop)
    }

    pub async fn forget_entries_staged_before(&mut self, time_ms: i64) -> Result<()> {
        sql("DELETE FROM entries WHERE state = 'staged' AND created_at < $1")
            .bind(time_ms)
            .run(self.connection())
            .await
            .map(drop)
    }

    /// Frees the entry's name, and keeps its folders.
    pub async fn mark_purging(&mut self, id: Id) -> Result<()> {
        self.delete_mirror(id).await?;
        sql("UPDATE entries SET state = 'purging', namespace_id = NULL, revision = revision + 1 WHERE id = $1")
            .id(id)
            .run(self.connection())
            .await
            .map(drop)
    }
}
