//! Sorts the metadata files of a table or view into lines of commits, to find those that the catalog lacks.

use std::collections::HashSet;

use sandur_core::error::Result;
use sandur_iceberg::retirement::Retirements;
use sandur_storage::{Location, Store};

use super::metadata_files::is_newer;
use super::{CurrentVersion, Inventory, is_metadata_file};
use crate::documents::compute;
use crate::entry_type::EntryType;
use crate::folders::file_hash;
use crate::metadata::{MAX_METADATA_BYTES, Metadata, json_of_file, version_in_name};
use crate::versions::MAX_UNDER_WAY;

/// The number of a metadata file that is named as a commit names it. A mirror's and a folder table's are not.
pub(crate) fn number_of(file: &Location) -> Option<u64> {
    let name = file.name();
    if is_metadata_file(name) && !name.starts_with('v') { version_in_name(name) } else { None }
}

/// A table's or a view's, whichever the file holds.
pub(crate) async fn read_metadata(store: &Store, file: &Location) -> Result<Metadata> {
    let stored = store.get(file, MAX_METADATA_BYTES).await?;
    compute(stored.len(), move || {
        let json = json_of_file(stored)?;
        Metadata::parse(EntryType::Table, &json)
            .or_else(|as_table| Metadata::parse(EntryType::View, &json).map_err(|_| as_table))
    })
    .await
}

/// A version, and the commits that led to it.
///
/// Files are compared by name, which holds a UUID: a commit that moves a table leaves a copy in its former folder.
pub(crate) struct Line {
    pub file: Location,
    pub metadata: Metadata,
    pub written_ms: i64,
    /// The files before `file`, newest first, as far back as they are known.
    earlier: Vec<Location>,
}

impl Line {
    pub fn previous_file(&self) -> Option<&Location> {
        self.earlier.first()
    }

    pub fn earlier_files(&self) -> &[Location] {
        &self.earlier
    }

    /// Whether `file` is known to be an earlier version of this one.
    pub fn includes(&self, file: &Location) -> bool {
        self.earlier.iter().any(|earlier| earlier.name() == file.name())
    }

    /// Whether all that is known of this line comes after `file`, as when the files between have been deleted.
    pub fn starts_after(&self, file: &Location) -> bool {
        let first = number_of(self.earlier.last().unwrap_or(&self.file));
        first.zip(version_in_name(file.name())).is_some_and(|(first, number)| first > number)
    }

    pub fn continues(&self, other: &Self) -> bool {
        if self.metadata.uuid() != other.metadata.uuid() {
            return false;
        }
        self.includes(&other.file) || (self.written_ms >= other.written_ms && self.starts_after(&other.file))
    }

    /// Whether `other` is as short as the commits that a crash cuts off, and a server has committed to this line since.
    /// Up to [`MAX_UNDER_WAY`] files may be written before any of them is committed, so only more than that prove it.
    pub fn has_outrun(&self, other: &Self) -> bool {
        let Some(table) = self.metadata.as_table() else { return false };
        let later = table.metadata_log.iter().filter(|entry| entry.timestamp_ms > other.written_ms);
        later.count() >= MAX_UNDER_WAY && other.earlier.iter().take(MAX_UNDER_WAY).any(|it| self.includes(it))
    }

    /// By the rule that stops a vacuum.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        let (Some(table), Some(others)) = (self.metadata.as_table(), other.metadata.as_table()) else {
            return self.written_ms > other.written_ms;
        };
        let retirements = Retirements::default();
        is_newer(
            table,
            &self.earlier,
            &CurrentVersion { file: &other.file, table: others, retirements: &retirements },
        )
    }
}

#[derive(Default)]
pub(crate) struct Lines {
    /// The one that ends in the catalog's version.
    pub current: Option<Line>,
    /// Those that no other continues or has outrun, the highest number first.
    pub others: Vec<Line>,
    /// Files that are in no line, and can't be read.
    pub unreadable: Vec<Location>,
}

impl Inventory {
    /// `current` is the catalog's version, if there is one that can be read.
    pub(crate) async fn lines(&mut self, current: Option<(Location, Metadata)>) -> Result<Lines> {
        let listed = self.metadata_files.iter().map(|file| file.location.clone());
        let mut files: Vec<_> = listed.filter(|file| number_of(file).is_some()).collect();
        files.sort_by(|a, b| (number_of(b), b).cmp(&(number_of(a), a)));

        let mut lines = Lines::default();
        let mut explained = HashSet::new();
        if let Some((file, metadata)) = current {
            lines.current = Some(self.line_to(file, metadata, &files, &mut explained).await?);
        }
        for file in &files {
            if explained.contains(file.name()) {
                continue;
            }
            let metadata = match read_metadata(&self.store, file).await {
                Ok(metadata) => metadata,
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => {
                    lines.unreadable.push(file.clone());
                    continue;
                }
            };
            let line = self.line_to(file.clone(), metadata, &files, &mut explained).await?;
            let mut known = lines.current.iter().chain(&lines.others);
            if !known.any(|known| known.continues(&line) || known.has_outrun(&line)) {
                lines.others.push(line);
            }
        }
        Ok(lines)
    }

    /// Adds the names of the line's files to `explained`.
    async fn line_to(
        &mut self,
        file: Location,
        metadata: Metadata,
        numbered: &[Location],
        explained: &mut HashSet<String>,
    ) -> Result<Line> {
        let (written_ms, earlier) = match &metadata {
            Metadata::Table(table) => {
                let hashes: HashSet<_> = numbered.iter().map(file_hash).collect();
                let retirements = Retirements::default();
                let newest = CurrentVersion { file: &file, table, retirements: &retirements };
                let mut is_listed = |file: &Location| hashes.contains(&file_hash(file));
                let past = self.past_files(&newest, &mut is_listed).await?;
                (table.last_updated_ms, past.into_iter().skip(1).collect::<Vec<_>>())
            }
            // A view's metadata has neither a time of its own nor a log of files, so the listing stands in.
            Metadata::View(_) => {
                let listed = self.files.get(&file_hash(&file));
                let earlier = numbered.iter().filter(|it| number_of(it) < number_of(&file));
                (listed.map_or(0, |listed| listed.modified_ms), earlier.cloned().collect::<Vec<_>>())
            }
        };
        explained.extend(earlier.iter().chain([&file]).map(|file| file.name().to_owned()));
        Ok(Line { file, metadata, written_ms, earlier })
    }
}
