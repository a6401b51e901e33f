//! Lists a directory, alone or with all below it, in an order that a token can resume.

use sandur_catalog::{Page, PageRequest};
use sandur_core::clock::format_ms;
use sandur_core::error::Result;
use sandur_storage::{FileInfo, Listing, Location};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Target, is_marker};

const DEFAULT_PAGE_SIZE: u64 = 100;
const MAX_PAGE_SIZE: u64 = 1240;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = FileItem)]
pub struct Item {
    /// The path under the connection.
    pub name: String,
    pub is_directory: bool,
    pub size: Option<u64>,
    pub last_modified: Option<String>,
    pub etag: Option<String>,
    /// Only in the answer to a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
}

impl Item {
    pub(super) fn directory(name: String) -> Self {
        Self { name, is_directory: true, size: None, last_modified: None, etag: None, content_type: None }
    }

    pub(super) fn file(name: String, file: &FileInfo) -> Self {
        let size = Some(file.size);
        let last_modified = Some(format_ms(file.modified_ms));
        Self { is_directory: false, size, last_modified, etag: file.quoted_etag(), ..Self::directory(name) }
    }

    /// Sorts a directory right before its content, and apart from a file of the same name.
    fn key(&self) -> String {
        let key = self.name.replace('/', "\u{1}");
        if self.is_directory { key + "\u{1}" } else { key }
    }
}

impl Target {
    /// Directories of tables on which the caller has no grant are left out.
    pub async fn list(
        mut self,
        recursive: bool,
        token: Option<&str>,
        size: Option<u64>,
    ) -> Result<Page<Item>> {
        let size = size.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE);
        let page = PageRequest::new(Some(token.unwrap_or_default()), Some(size))?;
        let deadline = self.deadline;
        let after = page.after();
        let walk = async {
            self.guard.require_read_in(&self.location).await?;
            let mut pending = self.children(self.list_existing(&self.location).await?);
            let mut items = Vec::new();
            while items.len() as u64 <= size
                && let Some((item, location)) = pending.pop()
            {
                let key = item.key();
                let is_new = key.as_str() > after;
                let descends = recursive && item.is_directory && (is_new || after.starts_with(&key));
                if !(is_new || descends) || (item.is_directory && !self.guard.may_read_in(&location).await?) {
                    continue;
                }
                if descends {
                    pending.extend(self.children(self.store().list_folder(&location).await?));
                }
                items.extend(is_new.then_some(item));
            }
            Ok(items)
        };
        Ok(page.of(deadline.bound(walk).await?, Item::key))
    }

    /// Last first.
    fn children(&self, listing: Listing) -> Vec<(Item, Location)> {
        let folders =
            listing.folders.into_iter().map(|folder| (Item::directory(self.path_of(&folder)), folder));
        let files = listing.files.into_iter().filter(|file| !is_marker(file));
        let mut children: Vec<_> = folders
            .chain(files.map(|file| (Item::file(self.path_of(&file.location), &file), file.location)))
            .collect();
        children.sort_by_cached_key(|(item, _)| std::cmp::Reverse(item.key()));
        children
    }

    /// Fails if `folder` is the target and there is no such directory.
    pub(super) async fn list_existing(&self, folder: &Location) -> Result<Listing> {
        let listing = self.store().list_folder(folder).await?;
        let exists = !listing.folders.is_empty()
            || !listing.files.is_empty()
            || listing.has_marker
            || *folder != self.location
            || folder == self.connection.url()
            || self.is_local_directory();
        if exists { Ok(listing) } else { Err(self.absent()) }
    }
}
