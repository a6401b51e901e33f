//! Says what a folder holds: a table, tables, or something that was probably meant to be one.

use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::error::{Error, Result};
use sandur_core::names::check_name;
use sandur_iceberg::folder as iceberg;
use sandur_iceberg::folder::{METADATA_FOLDER, MetadataListing};
use sandur_state::Kind;
use sandur_storage::{Location, Store};

use super::options::{Format, ShortcutOptions};
use crate::kinds::format_of_kind;

pub(crate) const AMBIGUOUS_FORMAT: &str = "ambiguous-format";
const DELTA_LOG: &str = "_delta_log";
/// The property that Apache XTable gives its copy, in either format.
const XTABLE_MARKER: &str = "XTABLE_METADATA";
/// The property that UniForm, and our own mirror, give the Iceberg copy of a Delta table.
const UNIFORM_MARKER: &str = "delta-version";
pub(crate) const CONCURRENT_LOOKS: usize = 32;
/// How many names an explanation gives, and how many folders it looks into.
const SAMPLE: usize = 5;

/// What one folder inside a folder of tables is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Table(Kind),
    /// A folder with tables directly in it, such as a lakehouse's schema.
    Tables,
    Nothing,
}

/// Looks at folders through one store, under one shortcut's options.
pub struct Detector<'a> {
    pub store: &'a Store,
    pub options: &'a ShortcutOptions,
}

impl Detector<'_> {
    /// The kind of table at `folder`, if it is one.
    #[sandur_core::boxed]
    pub async fn table_at(&self, folder: &Location) -> Result<Option<Kind>> {
        let mut log = self.store.list(&folder.join(DELTA_LOG)?);
        let (in_log, is_iceberg) = futures::try_join!(log.try_next(), iceberg::is_table(self.store, folder))?;
        Ok(match (in_log.is_some(), is_iceberg, self.options.source_format) {
            (false, false, _) => None,
            (true, false, _) | (true, true, Some(Format::Delta)) => Some(Kind::Delta),
            (false, true, _) | (true, true, Some(Format::Iceberg)) => Some(Kind::IcebergFolder),
            (true, true, None) => Some(self.source_among_both(folder).await?),
        })
    }

    /// The format of the table at `folder`, if it is one.
    pub async fn format_at(&self, folder: &Location) -> Result<Option<Format>> {
        Ok(self.table_at(folder).await?.map(format_of_kind))
    }

    /// One of the two formats is a copy, which may lag. Converters mark the copies that they write.
    async fn source_among_both(&self, folder: &Location) -> Result<Kind> {
        let iceberg_is_copy = async {
            let properties = MetadataListing::at(self.store, folder, None).await?.latest_properties().await?;
            Ok([UNIFORM_MARKER, XTABLE_MARKER].iter().any(|marker| properties.contains_key(*marker)))
        };
        let (iceberg_is_copy, delta_is_copy) =
            futures::join!(iceberg_is_copy, sandur_delta::is_copy(self.store, folder, XTABLE_MARKER));
        // What can't be read has no marker; if it is the source, loading it says what is wrong.
        let marked = |found: Result<bool>| {
            found.or_else(|error| if error.is_transient() { Err(error) } else { Ok(false) })
        };
        match (marked(iceberg_is_copy)?, marked(delta_is_copy)?) {
            (true, false) => Ok(Kind::Delta),
            (false, true) => Ok(Kind::IcebergFolder),
            _ => Err(Error::refused(
                AMBIGUOUS_FORMAT,
                format!(
                    "{folder} holds both a Delta log and Iceberg metadata, and nothing shows which is the source \
                     and which a copy that may lag. Give its shortcut the option `source-format`: `delta` or `iceberg`"
                ),
            )),
        }
    }

    /// `nested` says whether a folder of tables counts as something.
    pub async fn content_of(&self, folder: &Location, nested: bool) -> Result<Content> {
        if let Some(kind) = self.table_at(folder).await? {
            return Ok(Content::Table(kind));
        }
        Ok(if nested && self.holds_tables(folder).await? { Content::Tables } else { Content::Nothing })
    }

    async fn holds_tables(&self, folder: &Location) -> Result<bool> {
        let look = |child: Location| async move { self.table_at(&child).await };
        let mut looks = stream::iter(candidates_in(self.store, folder).await?)
            .map(look)
            .buffer_unordered(CONCURRENT_LOOKS);
        let mut failure = None;
        while let Some(found) = looks.next().await {
            match found {
                Ok(Some(_)) => return Ok(true),
                Ok(None) => {}
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(false), Err)
    }

    /// Each folder inside `folder`, by name. One that can't be read doesn't hide the others.
    pub async fn survey(&self, folder: &Location, nested: bool) -> Result<Vec<(Location, Result<Content>)>> {
        let look = |child: Location| async move {
            let content = self.content_of(&child, nested).await;
            (child, content)
        };
        Ok(stream::iter(candidates_in(self.store, folder).await?)
            .map(look)
            .buffered(CONCURRENT_LOOKS)
            .collect()
            .await)
    }

    /// The kind of the table at `folder`, or what is there instead.
    pub async fn expect_table(&self, folder: &Location) -> Result<Kind> {
        if let Some(kind) = self.table_at(folder).await? {
            return Ok(kind);
        }
        let found = match self.misplaced(folder).await? {
            Some(found) => found,
            None => match self.sample_of_tables(folder).await? {
                Some(names) => format!(
                    "a folder of tables ({names}). Link one of them, or leave out `name` to link them all"
                ),
                None => "no table".to_owned(),
            },
        };
        Err(wrong_level(format!(
            "Expected a table's folder, with {DELTA_LOG} or Iceberg {METADATA_FOLDER} in it, at {folder}, but found {found}"
        )))
    }

    /// Refuses what can't have been meant as a folder of tables. One that is still empty is fine.
    pub async fn expect_tables(&self, folder: &Location) -> Result<()> {
        let found = if self.table_at(folder).await?.is_some() {
            "a single table. Use the folder above it, or make a shortcut with a `name`".to_owned()
        } else if self.holds_tables(folder).await.unwrap_or(false)
            || self.sample_of_tables(folder).await?.is_some()
        {
            return Ok(());
        } else if let Some(found) = self.misplaced(folder).await? {
            found
        } else if let Some(deeper) = self.deeper_tables(folder).await? {
            format!("tables only further down. Use {deeper}")
        } else {
            return Ok(());
        };
        Err(wrong_level(format!(
            "Expected a folder with tables in it, or one level below, at {folder}, but found {found}"
        )))
    }

    /// Describes a folder that is certainly neither a table nor a folder of tables.
    async fn misplaced(&self, folder: &Location) -> Result<Option<String>> {
        if let (DELTA_LOG, Some(table)) = (folder.name(), folder.parent()) {
            return Ok(Some(format!("a table's log. The table is {table}")));
        }
        if folder.local_path().is_some_and(|path| !path.is_dir()) {
            return Ok(Some("no such folder".to_owned()));
        }
        let listing = self.store.list_folder(folder).await?;
        if let (METADATA_FOLDER, Some(table)) = (folder.name(), folder.parent())
            && listing.files.iter().any(|file| iceberg::split_location(&file.location).1.is_some())
        {
            return Ok(Some(format!("a table's metadata. The table is {table}")));
        }
        let has_data = listing.files.iter().any(|file| file.location.name().ends_with(".parquet"))
            || listing.folders.iter().any(|child| child.name().contains('='));
        Ok(has_data.then(|| {
            "bare Parquet files or partition folders with no table metadata. If this is inside a table, use the \
             table's folder; otherwise write the files as a Delta or Iceberg table first"
                .to_owned()
        }))
    }

    async fn sample_of_tables(&self, folder: &Location) -> Result<Option<String>> {
        let survey = self.survey(folder, true).await?;
        let found =
            survey.iter().filter(|(_, content)| matches!(content, Ok(Content::Table(_) | Content::Tables)));
        let names: Vec<_> = found.take(SAMPLE).map(|(child, _)| child.name()).collect();
        Ok((!names.is_empty()).then(|| names.join(", ")))
    }

    async fn deeper_tables(&self, folder: &Location) -> Result<Option<Location>> {
        for child in candidates_in(self.store, folder).await?.into_iter().take(SAMPLE) {
            if self.sample_of_tables(&child).await?.is_some() {
                return Ok(Some(child));
            }
        }
        Ok(None)
    }
}

/// The folders in `folder` that could be tables.
pub(crate) async fn candidates_in(store: &Store, folder: &Location) -> Result<Vec<Location>> {
    let mut folders = store.list_folder(folder).await?.folders;
    folders.retain(|child| may_name_table(child.name()));
    Ok(folders)
}

/// Hidden folders and partition folders are never tables.
pub(crate) fn may_name_table(name: &str) -> bool {
    !name.starts_with(['_', '.']) && !name.contains(['/', '=']) && check_name("table", name).is_ok()
}

fn wrong_level(message: String) -> Error {
    Error::refused("not-a-table", message)
}
