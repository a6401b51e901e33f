//! Brings a catalog that was restored from a backup up to what storage holds.
//!
//! A table moves on by itself only along one line of commits that continues its version, ends after the backup, stays
//! in its folders, has its files, and doesn't end in part of a transaction that other tables won't get. Anything else
//! that storage shows becomes a question, which an [`Answer`] settles.
//! Each change is complete by itself, so a run that was cut short is simply run again.
//!
//! No server may run meanwhile: a commit that is under way looks like one that the catalog has lost.

mod additions;
mod answers;
mod entries;
mod survey;
mod transactions;
mod unowned;

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::error::{Error, Result};
use sandur_state::access::Call;
use sandur_state::{Entry, Id};
use sandur_storage::Location;
use uuid::Uuid;

pub use self::answers::{Addition, Answer, Choice, Finding, Outcome, parse_time};
use self::transactions::Transactions;
use crate::Catalog;

/// Each holds a hash of every file in its folders.
const TABLES_AT_ONCE: usize = 4;

pub struct RecoveryOptions {
    pub is_dry_run: bool,
    /// In place of the time that the database has.
    pub backed_up_ms: Option<i64>,
    pub answers: Vec<Answer>,
}

pub struct Report {
    /// `None` if nothing says when the backup was taken.
    pub backed_up_ms: Option<i64>,
    /// The tables and views that the catalog had.
    pub entries: usize,
    pub findings: Vec<Finding>,
}

struct Recovery<'a> {
    catalog: &'a Catalog,
    call: &'a Call,
    is_dry_run: bool,
    backed_up_ms: Option<i64>,
    answers: &'a [Answer],
    /// Their names, by id.
    warehouses: HashMap<Id, String>,
}

/// What came of one table or view of the catalog.
#[derive(Default)]
struct Examined {
    findings: Vec<Finding>,
    /// Its folders, with those that its newer commits have moved it to.
    folders: Vec<Location>,
    /// The metadata file that it ends at.
    version: Option<Location>,
    /// It has not moved to `version` yet, since that depends on the other tables of a transaction.
    awaits_others: bool,
    /// The transactions that its files prove to be committed.
    committed: HashSet<Uuid>,
}

impl Catalog {
    /// A table that can't be examined or changed is a finding, and stops no other.
    pub async fn recover(&self, call: &Call, options: &RecoveryOptions) -> Result<Report> {
        call.caller.require_admin("recover the catalog")?;
        let warehouses = self.db.warehouses().await?;
        let recovery = Recovery {
            catalog: self,
            call,
            is_dry_run: options.is_dry_run,
            backed_up_ms: options.backed_up_ms.or(self.db.served_at().await?),
            answers: &options.answers,
            warehouses: warehouses.iter().map(|it| (it.id, it.name.clone())).collect(),
        };
        let ids = self.db.live_entry_ids().await?;
        let mut findings = Vec::new();
        let mut held = HashSet::<Location>::new();
        let mut transactions = Transactions::default();
        let mut awaiting = Vec::new();
        for (&id, entry) in ids.iter().zip(recovery.examine_all(&ids, None).await?) {
            transactions.add_table(&entry.committed, entry.version.as_ref());
            held.extend(entry.folders);
            if entry.awaits_others {
                awaiting.push(id);
            } else {
                findings.extend(entry.findings);
            }
        }
        let examined_again = recovery.examine_all(&awaiting, Some(&transactions)).await?;
        findings.extend(examined_again.into_iter().flat_map(|entry| entry.findings));
        // After the drops, which free their names.
        for answer in &options.answers {
            match answer {
                Answer::Add(addition) => findings.extend(recovery.add(addition).await),
                Answer::Take(file) if !file.ancestors().any(|folder| held.contains(&folder)) => {
                    let details =
                        "It lies in the folder of no table or view of the catalog. To add one, use --add";
                    findings.push(Finding::new(Outcome::Failed, file, details));
                }
                _ => {}
            }
        }
        findings.extend(recovery.look_for_unowned(&warehouses, held).await?);
        Ok(Report { backed_up_ms: recovery.backed_up_ms, entries: ids.len(), findings })
    }
}

impl Recovery<'_> {
    /// `transactions` is known once every table has been examined.
    async fn examine_all(&self, ids: &[Id], transactions: Option<&Transactions>) -> Result<Vec<Examined>> {
        stream::iter(ids)
            .map(|&id| self.examine(id, transactions))
            .buffered(TABLES_AT_ONCE)
            .try_collect()
            .await
    }

    fn has(&self, answer: &Answer) -> bool {
        self.answers.contains(answer)
    }

    fn warehouse_of(&self, entry: &Entry) -> Result<&str> {
        let name = entry.lineage.first().and_then(|id| self.warehouses.get(id));
        name.map(String::as_str).ok_or_else(|| Error::internal("A table is in no warehouse"))
    }
}
