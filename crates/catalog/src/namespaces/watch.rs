//! Follows a folder for the background check of health, so that tables are known before anyone lists them.
//!
//! Unlike a listing, this forgets no table, since its grants would go too. One whose folder is gone shows as damaged.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, stream};
use rand::seq::SliceRandom;
use sandur_core::error::{Error, Result};
use sandur_state::{Id, Namespace};

use super::Namespaces;
use super::unmounted::refuse_if_unmounted;
use crate::shortcuts::{CONCURRENT_LOOKS, candidates_in};

/// A folder that held no table may get one, so each check examines a few of those again.
const EXAMINED_AGAIN: usize = 3;

impl Namespaces {
    /// Adds the tables that have appeared in the namespace's folder.
    /// `examined` names the subfolders that held nothing to add. Keep it for the next check.
    #[sandur_core::boxed]
    pub async fn check_folder(&self, namespace: Id, examined: &mut BTreeSet<String>) -> Result<()> {
        let Some(namespace) = self.db.namespace_with_id(namespace).await? else { return Ok(()) };
        let Some(link) = &namespace.link else { return Ok(()) };
        let known = self.discovered_names(&namespace).await?;
        if !known.is_empty() {
            refuse_if_unmounted(link).await?;
        }
        let store = self.connections.store_of([&link.area]).await?;
        let listed = candidates_in(&store, &link.area.folder).await?;
        let unknown = listed.into_iter().filter(|folder| !known.contains(folder.name()));
        let (mut old, mut chosen): (Vec<_>, Vec<_>) =
            unknown.partition(|folder| examined.contains(folder.name()));
        *examined = old.iter().map(|folder| folder.name().to_owned()).collect();
        old.shuffle(&mut rand::rng());
        chosen.extend(old.into_iter().take(EXAMINED_AGAIN));
        chosen.retain(|folder| !self.late_looks.is_busy(&(namespace.id, folder.clone())));

        let looks = stream::iter(chosen).map(|folder| self.look_briefly(&namespace, link, &store, folder));
        let looks: Vec<_> = looks.buffer_unordered(CONCURRENT_LOOKS).collect().await;
        let found: HashMap<_, _> = looks.into_iter().flatten().collect();
        let settled: Vec<_> = found
            .iter()
            .filter(|(_, content)| !content.as_ref().is_err_and(Error::is_transient))
            .map(|(folder, _)| folder.name().to_owned())
            .collect();
        self.add_found(&namespace, link, found).await?;
        examined.extend(settled);
        Ok(())
    }

    /// The folder's name of each table and namespace that was found.
    async fn discovered_names(&self, namespace: &Namespace) -> Result<HashSet<String>> {
        let mut names = HashSet::from_iter(self.db.discovered_table_names(namespace.id).await?);
        for child in self.db.namespaces_in(namespace.id, "", i64::MAX).await? {
            if let Some(link) = child.link.filter(|link| link.discovered) {
                names.insert(link.area.folder.name().to_owned());
            }
        }
        Ok(names)
    }
}
