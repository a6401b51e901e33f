//! Commits to a Delta table by creating the next file of its log.

use std::sync::Arc;

use async_trait::async_trait;
use sandur_core::error::Result;
use sandur_delta::table::{Change, Head};
use sandur_storage::{Location, Store};
use sandur_table::commit::{Attempt, Committer};
use tokio::time::Instant;

use super::target::WriteTarget;
use crate::events::Sighting;
use crate::kinds::is_writable_delta;

pub struct DeltaCommitter {
    target: Arc<WriteTarget>,
    is_for_engine: bool,
    /// Whom the table's history names.
    actor: String,
}

/// The newest version of a log that has been read or committed. Keep it, so that a refresh reads only later commits.
pub struct DeltaBase {
    pub store: Store,
    pub folder: Location,
    pub head: Head,
}

impl DeltaCommitter {
    pub fn new(target: Arc<WriteTarget>) -> Self {
        Self { actor: target.call.caller.name.clone(), target, is_for_engine: false }
    }

    /// For a commit that has the rows of several callers, who are all named in `actor`.
    pub fn on_behalf_of(self, actor: String) -> Self {
        Self { actor, ..self }
    }

    /// For an engine's own commit, which waits for no other engine.
    pub(crate) fn for_engine(target: Arc<WriteTarget>) -> Self {
        Self { is_for_engine: true, ..Self::new(target) }
    }

    /// Checks that the caller may write, and reads the log from its last checkpoint.
    pub async fn load(&self) -> Result<DeltaBase> {
        let store = self.target.writable().await?.store;
        let folder = self.target.entry.area.folder.clone();
        let head = Head::open(&store, &folder).await?;
        Ok(DeltaBase { store, folder, head })
    }
}

#[async_trait]
impl Committer for DeltaCommitter {
    type Base = DeltaBase;
    type Change = Change;

    async fn wait_for_others(&self) -> Result<()> {
        let WriteTarget { catalog, entry, .. } = &*self.target;
        if self.is_for_engine || !is_writable_delta(entry) {
            return Ok(());
        }
        catalog.wait_for_loser(entry).await
    }

    async fn refresh<'b>(&self, base: &'b mut Option<DeltaBase>) -> Result<&'b mut DeltaBase> {
        // Before the base is taken, so that a refused caller doesn't cost the next one a replay of the log.
        let store = self.target.writable().await?.store;
        let (head, folder) = match base.take() {
            Some(earlier) => (earlier.head.refresh(&store).await?, earlier.folder),
            None => {
                let folder = self.target.entry.area.folder.clone();
                (Head::open(&store, &folder).await?, folder)
            }
        };
        Ok(base.insert(DeltaBase { store, folder, head }))
    }

    async fn try_commit(
        &self,
        base: &mut DeltaBase,
        mut change: Change,
        deadline: Instant,
    ) -> Result<Attempt> {
        let next = base.head.next_version()?;
        change.info.set_actor(self.target.catalog.actors.sign_delta_version(&self.actor, next, &base.folder));
        let began = Instant::now().into_std();
        let version = base.head.commit(&base.store, change, deadline).await;
        // Also after an error, since the commit may have been made.
        self.target.catalog.wake_mirror(&self.target.entry);
        // The head stays behind if the new file couldn't be confirmed. Then the next look at the log finds it.
        if matches!(version, Ok(Some(made)) if made == base.head.version()) {
            let sighting = Sighting::of_delta_commit(base.head.mark().clone(), self.actor.clone(), began);
            self.target.catalog.sources.sightings.record_commit(&self.target.entry, sighting).await;
        }
        // An engine's commit is converted for its answer.
        if matches!(version, Ok(Some(_))) && !self.is_for_engine {
            self.target.catalog.conversions.start_after_commit(self.target.entry.id);
        }
        Attempt::from_write(version.map(|version| version.is_some()))
    }
}
