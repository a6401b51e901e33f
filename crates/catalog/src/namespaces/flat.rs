//! A warehouse's namespaces at every depth as one list, for clients that know no nesting.

use std::time::Duration;

use futures::{StreamExt, stream};
use sandur_core::error::{Error, Result};
use sandur_core::names::NamespaceName;
use sandur_state::access::{Call, Level};
use sandur_state::{FindingTopic, Namespace};
use tokio::time::{Instant, timeout_at};

use super::Namespaces;
use crate::paging::{Page, PageRequest};

/// How long a listing waits for all followed folders together.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENT_FOLDERS: usize = 32;
/// A look at a followed folder costs as much as it has tables.
const MAX_TABLES_OF_SMALL_FOLDER: usize = 1000;

impl Namespaces {
    /// One that the caller sees, with the properties that they may see.
    pub async fn visible(&self, call: &Call, warehouse: &str, name: &NamespaceName) -> Result<Namespace> {
        let namespace = self.namespace(call, &self.warehouse(call, warehouse).await?, name, None).await?;
        Ok(without_hidden_properties(call, namespace))
    }

    /// As the database has them. [`Self::follow_folders_briefly`] brings that up to date.
    pub async fn list_flat(
        &self,
        call: &Call,
        warehouse: &str,
        page: &PageRequest,
    ) -> Result<Page<Namespace>> {
        let id = self.warehouse(call, warehouse).await?.id;
        let fetch =
            |after: String, limit| async move { self.db.namespaces_of_warehouse(id, &after, limit).await };
        let found = page.collect(fetch, |it| it.name.path(), |it| call.caller.sees(&it.lineage)).await?;
        Ok(found.map(|namespace| without_hidden_properties(call, namespace)))
    }

    /// The names of the tables that the caller sees, as the database has them.
    pub(crate) async fn known_tables(&self, call: &Call, namespace: &Namespace) -> Result<Vec<String>> {
        let sees_all = call.caller.holds(Level::Read, &namespace.lineage);
        let tables = self.db.entry_names(namespace.id, false, "", i64::MAX).await?;
        Ok(tables
            .into_iter()
            .filter(|&(id, _)| sees_all || call.caller.sees(&[id]))
            .map(|(_, name)| name)
            .collect())
    }

    /// Looks at the followed folders that the caller sees. One that fails or is slow holds up no other.
    pub async fn follow_folders_briefly(
        &self,
        call: &Call,
        warehouse: &str,
        is_wanted: impl Fn(&Namespace) -> bool,
    ) -> Result<()> {
        let warehouse = self.warehouse(call, warehouse).await?;
        // Shortcuts first, since following them is what finds the namespaces inside.
        for discovered in [false, true] {
            let mut due = self.db.linked_namespaces(warehouse.id).await?;
            due.retain(|it| it.link.as_ref().is_some_and(|link| link.discovered == discovered));
            due.retain(|it| call.caller.sees(&it.lineage) && is_wanted(it));
            let deadline = Instant::now() + FOLLOW_TIMEOUT;
            let follow = |namespace| async move {
                let _ = self.follow_until(namespace, deadline).await;
            };
            stream::iter(due).for_each_concurrent(CONCURRENT_FOLDERS, follow).await;
        }
        Ok(())
    }

    /// Returns why the folder can't be read, if so. A large one is left to the background check of health.
    pub(crate) async fn follow_folder_if_small(&self, namespace: &Namespace) -> Result<Option<Error>> {
        if namespace.link.is_none() {
            return Ok(None);
        }
        let known =
            self.db.entry_names(namespace.id, false, "", MAX_TABLES_OF_SMALL_FOLDER as i64 + 1).await?;
        if known.len() > MAX_TABLES_OF_SMALL_FOLDER {
            return self.known_folder_problem(namespace).await;
        }
        Ok(self.follow_until(namespace.clone(), Instant::now() + FOLLOW_TIMEOUT).await.err())
    }

    /// As the background check of health last found it.
    pub(crate) async fn known_folder_problem(&self, namespace: &Namespace) -> Result<Option<Error>> {
        if namespace.link.is_none() {
            return Ok(None);
        }
        Ok(self.db.finding(namespace.id, FindingTopic::Folder).await?.problem)
    }

    /// After `deadline` the look goes on by itself, and no other is started until it ends. It logs its own failure.
    async fn follow_until(&self, namespace: Namespace, deadline: Instant) -> Result<()> {
        let Some(link) = &namespace.link else { return Ok(()) };
        let key = (namespace.id, link.area.folder.clone());
        let slow = || Error::unavailable("The folder is slow to answer, and is still being read");
        if self.late_looks.is_busy(&key) {
            return Err(slow());
        }
        let namespaces = self.clone();
        let mut follow = Box::pin(async move {
            let outcome = namespaces.follow_folder(&namespace).await;
            if let Err(error) = &outcome {
                tracing::warn!(namespace = %namespace.name, %error, "cannot look at a followed folder");
            }
            outcome
        });
        if let Ok(outcome) = timeout_at(deadline, &mut follow).await {
            return outcome;
        }
        if let Some(turn) = self.late_looks.try_turn(key) {
            tokio::spawn(async move {
                let _ = follow.await;
                drop(turn);
            });
        }
        Err(slow())
    }
}

/// A caller who only passes through a namespace on the way to a grant doesn't see its properties.
fn without_hidden_properties(call: &Call, mut namespace: Namespace) -> Namespace {
    if !call.caller.holds(Level::Read, &namespace.lineage) {
        namespace.properties.clear();
    }
    namespace
}
