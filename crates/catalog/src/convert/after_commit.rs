//! Converts a Delta table after Sandur's own commit to it, so that the next load finds nothing to do.

use std::time::Duration;

use sandur_core::error::{ErrorKind, Result};
use sandur_state::access::Call;
use sandur_state::{Id, Kind};

use super::Conversions;
use super::mode::RefreshMode;
use crate::locks::Queues;

/// After each such conversion of a table, so that a stream of commits shares its metadata and state files.
const PAUSE: Duration = Duration::from_secs(1);

/// For each table, at most one conversion runs and one waits.
#[derive(Default)]
pub(super) struct AfterCommits {
    running: Queues<()>,
    waiting: Queues<()>,
}

impl Conversions {
    /// It is no job, since the next load does the same if the server stops first.
    pub(crate) fn start_after_commit(&self, table: Id) {
        if !self.converts_on_link {
            return;
        }
        // One that waits has yet to look at the log, so it will find this commit too.
        let Some(waiting) = self.after_commits.waiting.try_turn(table) else { return };
        let conversions = self.clone();
        let work = async move {
            let _running = conversions.after_commits.running.turn(table).await;
            drop(waiting);
            if let Err(error) = conversions.convert_committed(table).await
                && error.kind() != ErrorKind::NoSuchTable
            {
                tracing::warn!(%table, %error, "cannot convert a table after a commit");
            }
            tokio::time::sleep(PAUSE).await;
        };
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// A table that was never converted is left to its first load, or to the background check.
    async fn convert_committed(&self, table: Id) -> Result<()> {
        let Some(entry) = self.db.entry(table).await? else { return Ok(()) };
        if entry.kind != Kind::Delta || entry.conversion.is_none() {
            return Ok(());
        }
        self.refresh_in_background(&Call::system("commit"), entry, RefreshMode::Load).await.map(drop)
    }
}
