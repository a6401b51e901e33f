//! Lists a directory's folders and says which are tables, so that a person can pick some to link or import.

use futures::{StreamExt, stream};
use sandur_catalog::convert::ConversionError;
use sandur_catalog::shortcuts::{Detector, Format, ShortcutOptions};
use sandur_catalog::{Page, PageRequest};
use sandur_core::error::Result;
use sandur_storage::Location;
use serde::Serialize;
use utoipa::ToSchema;

use super::Target;

const CONCURRENT_LOOKS: usize = 32;

#[derive(Serialize, ToSchema)]
pub struct Folder {
    /// Under the connection.
    pub path: String,
    pub location: Location,
    /// Null unless it is a table's folder.
    pub format: Option<Format>,
    /// Why it is not known whether it is one.
    pub error: Option<ConversionError>,
}

impl Target {
    /// Those of tables on which the caller has no grant are left out.
    pub async fn folders(self, page: &PageRequest) -> Result<Page<Folder>> {
        self.deadline.bound(self.list_folders(page)).await
    }

    #[sandur_core::boxed]
    async fn list_folders(mut self, page: &PageRequest) -> Result<Page<Folder>> {
        self.guard.require_read_in(&self.location).await?;
        let mut listed = self.list_existing(&self.location).await?.folders;
        listed.retain(|folder| folder.name() > page.after());
        listed.sort_by(|a, b| a.name().cmp(b.name()));
        let mut shown = Vec::new();
        for folder in listed {
            if page.is_overfilled_by(shown.len()) {
                break;
            }
            if self.guard.may_read_in(&folder).await? {
                shown.push(folder);
            }
        }
        let Page { items, next_token } = page.of(shown, |folder| folder.name().to_owned());
        let looks = stream::iter(items).map(|folder: Location| self.look_at(folder));
        Ok(Page { items: looks.buffered(CONCURRENT_LOOKS).boxed().collect().await, next_token })
    }

    async fn look_at(&self, location: Location) -> Folder {
        let options = ShortcutOptions::default();
        let found = Detector { store: self.store(), options: &options }.format_at(&location).await;
        let error = found.as_ref().err().map(ConversionError::from);
        Folder { path: self.path_of(&location), location, format: found.unwrap_or_default(), error }
    }
}
