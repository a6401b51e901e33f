//! Plain files under a connection: write, read, list, make a directory, delete.

mod base64_stream;
mod content_type;
mod folders;
mod listing;
mod upload;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use base64_stream::decode_base64;
use bytes::Bytes;
pub use folders::Folder;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
pub use listing::Item;
use object_store::{GetOptions, GetRange};
use sandur_catalog::{Catalog, FileGuard};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_state::access::{Call, Level};
use sandur_storage::{Connection, FileInfo, Location, Store, failed, refuse_links_below};
use tokio::time::Instant;
pub use upload::MAX_HELD_BYTES;

/// Object stores have no empty directories, so this empty file stands in one. Listings leave it out.
const DIRECTORY_MARKER: &str = ".sandur-directory";
const DEFAULT_TIMEOUT_SECONDS: u64 = 600;
const MAX_TIMEOUT_SECONDS: u64 = 24 * 3600;
const CONCURRENT_DELETES: usize = 16;
/// File systems take 255, and an upload in progress has a suffix.
const MAX_LOCAL_NAME_BYTES: usize = 250;

/// The code of a delete that failed after it had begun.
pub const PARTLY_DELETED: &str = "partly-deleted";

pub type Chunks = BoxStream<'static, Result<Bytes>>;

/// The time that one call may take.
#[derive(Clone, Copy)]
pub struct Deadline {
    at: Instant,
    seconds: u64,
}

impl Deadline {
    pub fn after(seconds: Option<u64>) -> Result<Self> {
        let seconds = seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        ensure!(
            (1..=MAX_TIMEOUT_SECONDS).contains(&seconds),
            "`timeout` must be 1 to {MAX_TIMEOUT_SECONDS} seconds"
        );
        Ok(Self { at: Instant::now() + Duration::from_secs(seconds), seconds })
    }

    pub async fn bound<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late =
            |_| Error::unavailable(format!("The call took longer than its `timeout` of {} s", self.seconds));
        tokio::time::timeout_at(self.at, work).await.map_err(late)?
    }
}

/// A path under a connection, opened for one caller.
pub struct Target {
    connection: Arc<Connection>,
    guard: FileGuard,
    location: Location,
    deadline: Deadline,
}

pub struct Download {
    pub file: FileInfo,
    pub content_type: String,
    /// The part of the file that `content` holds.
    pub range: Range<u64>,
    pub content: Chunks,
}

impl Target {
    pub async fn open(
        catalog: &Catalog,
        call: &Call,
        connection: &str,
        path: &str,
        level: Level,
        deadline: Deadline,
    ) -> Result<Self> {
        let (connection, guard) = catalog.open_for_files(call, connection, level).await?;
        let settings = &connection.settings;
        ensure!(level == Level::Read || !settings.read_only, "Connection {} is read-only", settings.name);
        // Respelled, since on OneLake an encoded slash makes a directory that the guard must see.
        let location = locate(&settings.url, path)?.listed_in(&settings.url)?;
        if let (Some(folder), Some(on_disk)) = (settings.url.local_path(), location.local_path()) {
            ensure!(
                path.split('/').all(|name| name.len() <= MAX_LOCAL_NAME_BYTES),
                "On local disk a name can't be longer than {MAX_LOCAL_NAME_BYTES} bytes"
            );
            // Checked before the disk is read, or the answer could reveal which files exist behind a symbolic link.
            refuse_links_below(folder, on_disk)?;
        }
        Ok(Self { location, connection, guard, deadline })
    }

    fn store(&self) -> &Store {
        self.connection.store()
    }

    fn path_of(&self, location: &Location) -> String {
        location.relative_to(self.connection.url()).unwrap_or_default().to_owned()
    }

    /// The directory that the target lies in.
    fn folder(&self) -> Result<Location> {
        let inside = if self.location == *self.connection.url() { None } else { self.location.parent() };
        inside.ok_or_else(|| Error::invalid("Name a path inside the connection"))
    }

    fn absent(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("Path does not exist: {}", self.path_of(&self.location)))
    }

    async fn file(&self) -> Result<Option<FileInfo>> {
        if self.file_above().is_some() || self.has_staging_name() {
            return Ok(None);
        }
        self.store().head(&self.location).await
    }

    /// On local disk, `object_store` keeps file names such as `a#1` for uploads in progress.
    fn has_staging_name(&self) -> bool {
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        self.location.local_path().is_some()
            && self.location.name().split_once('#').is_some_and(|(_, suffix)| is_number(suffix))
    }

    /// On local disk, a file where the target needs a directory.
    fn file_above(&self) -> Option<Location> {
        self.location.ancestors().find(|above| above.local_path().is_some_and(|path| path.is_file()))
    }

    fn is_local_directory(&self) -> bool {
        self.location.local_path().is_some_and(|path| path.is_dir())
    }

    fn refuse_file_above(&self) -> Result<()> {
        match self.file_above() {
            Some(file) => {
                Err(Error::new(ErrorKind::AlreadyExists, format!("{} is a file", self.path_of(&file))))
            }
            None => Ok(()),
        }
    }

    /// All of the file, or the part in `range`.
    pub async fn read(mut self, range: Option<GetRange>) -> Result<Download> {
        let deadline = self.deadline;
        let start = async {
            self.guard.require_read_in(&self.folder()?).await?;
            let file = self.file().await?.ok_or_else(|| self.absent())?;
            // Always with both ends, since Azure takes no other kind.
            let range = match range.map(|range| range.as_range(file.size)) {
                None => None,
                Some(Ok(range)) if !range.is_empty() => Some(GetRange::Bounded(range)),
                Some(_) => {
                    let message = format!("The range lies outside the file, which has {} bytes", file.size);
                    return Err(Error::new(ErrorKind::OutOfRange, message));
                }
            };
            let (client, path) = self.store().client(&self.location)?;
            client
                .get_opts(&path, GetOptions { range, ..GetOptions::default() })
                .await
                .map_err(failed(&self.location))
        };
        let found = deadline.bound(start).await?;
        let file = FileInfo::of(self.location.clone(), &found.meta);
        let content_type = content_type::of_stored(&self.location, &found.attributes);
        let range = found.range.clone();
        let chunks = found.into_stream().map_err(move |error| failed(&self.location)(error)).boxed();
        let content = stream::try_unfold(chunks, move |mut chunks| async move {
            Ok(deadline.bound(chunks.try_next()).await?.map(|chunk| (chunk, chunks)))
        });
        Ok(Download { file, content_type, range, content: content.boxed() })
    }

    /// Succeeds if the directory is there already.
    pub async fn make_directory(mut self) -> Result<Item> {
        let deadline = self.deadline;
        let make = async {
            self.folder()?;
            self.guard.require_change_in(&self.location).await?;
            self.refuse_file_above()?;
            let name = self.path_of(&self.location);
            if self.file().await?.is_some() {
                return Err(Error::new(ErrorKind::AlreadyExists, format!("{name} is a file")));
            }
            match self.location.local_path() {
                Some(path) => tokio::fs::create_dir_all(path)
                    .await
                    .map_err(|error| local_failure(&self.location, &error))?,
                None => self.store().put(&self.location.join(DIRECTORY_MARKER)?, Bytes::new()).await?,
            }
            Ok(Item::directory(name))
        };
        deadline.bound(make).await
    }

    /// Deletes a file, or a directory; one with content only if `recursive`. Nothing is deleted unless all of it may be.
    pub async fn delete(mut self, recursive: bool) -> Result<()> {
        let deadline = self.deadline;
        let directories = deadline.bound(self.directories_to_delete(recursive)).await?;
        let delete = async {
            if directories.is_empty() {
                return self.store().delete(&self.location).await;
            }
            for directory in directories.iter().rev() {
                self.delete_directory(directory).await?;
            }
            Ok(())
        };
        let cut_short = |error: Error| error.with_code(PARTLY_DELETED).context("Files may have been deleted");
        deadline.bound(delete).await.map_err(cut_short)
    }

    /// Checks that all of the target may be deleted. Gives its directories, each before those in it; a file has none.
    async fn directories_to_delete(&mut self, recursive: bool) -> Result<Vec<Location>> {
        self.guard.require_change_in(&self.folder()?).await?;
        if self.file().await?.is_some() {
            return Ok(Vec::new());
        }
        let mut folders = vec![self.location.clone()];
        let mut next = 0;
        while let Some(folder) = folders.get(next).cloned() {
            self.guard.require_change_in(&folder).await?;
            let listing = self.list_existing(&folder).await?;
            let has_content =
                !listing.folders.is_empty() || listing.files.iter().any(|file| !is_marker(file));
            if has_content && !recursive {
                let message =
                    format!("The directory {} is not empty; add `recursive`", self.path_of(&folder));
                return Err(Error::new(ErrorKind::InUse, message));
            }
            folders.extend(listing.folders);
            next += 1;
        }
        Ok(folders)
    }

    /// Deletes the files directly in a directory whose subdirectories are gone, and then the directory.
    async fn delete_directory(&self, folder: &Location) -> Result<()> {
        let delete = |file: FileInfo| async move { self.store().delete(&file.location).await };
        let files = self.store().list_folder(folder).await?.files;
        stream::iter(files).map(delete).buffer_unordered(CONCURRENT_DELETES).try_collect::<()>().await?;
        match folder.local_path() {
            Some(path) => tokio::fs::remove_dir(path).await.map_err(|error| local_failure(folder, &error)),
            // A hierarchical account keeps a directory as an object of its own.
            None => self.store().delete(folder).await,
        }
    }
}

fn is_marker(file: &FileInfo) -> bool {
    file.location.name() == DIRECTORY_MARKER
}

fn local_failure(location: &Location, error: &std::io::Error) -> Error {
    Error::unavailable(format!("Storage failed at {location}: {error}"))
}

/// In a OneLake lakehouse everything lies in `Tables` or `Files`, and a path that names neither means `Files`.
fn locate(root: &Location, path: &str) -> Result<Location> {
    let path = path.trim_matches('/');
    // A store may take `a//b` for `a/b`, and the guard would have judged another folder.
    ensure!(!path.contains("//"), "A file's path can't have an empty segment");
    let needs_scope = root.is_onelake_item() && !matches!(path.split('/').next(), Some("Tables" | "Files"));
    if needs_scope { root.join("Files")?.join(path) } else { root.join(path) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_onelake_a_path_outside_tables_and_files_lies_in_files() {
        let lakehouse = "abfss://sales@onelake.dfs.fabric.microsoft.com/gold.Lakehouse";
        for (root, path, expected) in [
            (lakehouse, "in/a.csv", "gold.Lakehouse/Files/in/a.csv"),
            (lakehouse, "", "gold.Lakehouse/Files"),
            (lakehouse, "Files/a.csv", "gold.Lakehouse/Files/a.csv"),
            (lakehouse, "Tables/dbo", "gold.Lakehouse/Tables/dbo"),
            (lakehouse, "Tablespoon", "gold.Lakehouse/Files/Tablespoon"),
            (&format!("{lakehouse}/Files/in"), "a.csv", "gold.Lakehouse/Files/in/a.csv"),
            ("abfss://c@account.dfs.core.windows.net/x", "a.csv", "x/a.csv"),
        ] {
            assert_eq!(locate(&Location::parse(root).unwrap(), path).unwrap().key(), expected);
        }
    }
}
