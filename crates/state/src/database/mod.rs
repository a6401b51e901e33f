//! All SQL. Each query is written once and runs on Postgres and on SQLite.
//!
//! Reads and single writes are methods of [`Db`]; writes that belong together are methods of [`Tx`].

mod access_keys;
mod actor_key;
mod appended_keys;
mod audit;
mod awaited_snapshots;
mod backup;
mod batches;
mod borrowed;
mod clients;
mod connection;
mod connections;
mod console_sessions;
mod conversion_runs;
mod conversions;
mod copy;
mod credentials;
mod db;
mod dropped;
mod entries;
mod entry_list;
mod errors;
mod events;
mod exclusive;
mod folders;
mod functions;
mod garbage;
mod grants;
mod health_checks;
mod health_problems;
mod imports;
mod inherited;
mod inspections;
mod job_list;
mod jobs;
mod key_rotation;
mod links;
mod lookups;
mod mirrors;
mod move_marker;
mod move_to_postgres;
mod names_by_id;
mod namespaces;
mod outcome;
mod plans;
mod pointer_swaps;
mod pool;
mod postgres;
mod receipts;
mod retired;
mod roles;
mod rollbacks;
mod schedules;
mod search;
mod seen_versions;
mod served_versions;
mod sql;
mod subscriptions;
mod upkeep_schedules;
mod warehouses;

use std::fmt;
use std::str::FromStr;

pub use access_keys::AccessKey;
pub use appended_keys::AppendedKey;
pub(crate) use audit::AUDIT_ROWS_PER_WRITE;
pub use backup::back_up_sqlite;
pub use borrowed::BorrowedFolders;
pub use clients::Client;
pub use connections::StoredConnection;
pub(crate) use console_sessions::SessionProof;
pub use conversion_runs::ConversionRun;
pub use conversions::StoredConversion;
pub use credentials::Credential;
pub use db::{Database, Db, Tx};
pub use dropped::{DroppedTable, PurgingEntry};
pub use entries::{ApprovedRoot, Entry, Kind, NewEntry, Pointer, State};
pub use entry_list::BrowsedEntry;
pub use exclusive::ExclusiveDb;
pub use garbage::Garbage;
pub use grants::{Grant, Level, Object, ObjectName};
pub use health_checks::{CheckTarget, Finding, FindingTopic, Sweep, SweepPosition};
pub use health_problems::{
    FailedImport, FailedSchedule, InterruptedJob, ProblemCounts, TroubledConnection, TroubledFolder,
    TroubledTable,
};
pub use imports::{ImportRecord, StoredImport};
pub use inherited::InheritedFiles;
pub use inspections::{FileSum, Shape, StoredComparison};
pub use job_list::{JobFilter, ListedJob};
pub use jobs::{DueJob, Job, JobStatus, NewJob};
pub use links::{ExtraRoot, FolderLink, OwnOptions, RemoteTable, RootsAdded, Shortcut};
pub use mirrors::StoredMirror;
pub use move_to_postgres::move_to_postgres;
pub use names_by_id::{EntryName, ImportName};
pub use namespaces::{Namespace, Properties};
pub use outcome::ResultForm;
pub use plans::{PlanKey, StoredPlan};
pub use receipts::{RECEIPT_LIFETIME_HOURS, Receipt};
use sandur_core::error::Error;
use sandur_storage::Location;
pub use search::{FoundName, NamePattern};
use serde::{Deserialize, Serialize};
pub use served_versions::ServedVersion;
pub use subscriptions::{Delivery, Subscription};
pub use upkeep_schedules::StoredUpkeep;
use uuid::Uuid;
pub use warehouses::Warehouse;

/// The key of a record. Names, locations and table UUIDs get reused; an id never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Id(Uuid);

impl Id {
    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    /// When it was generated.
    pub fn created_ms(self) -> i64 {
        let (seconds, nanos) = self.0.get_timestamp().map_or((0, 0), |time| time.to_unix());
        (seconds * 1000).cast_signed() + i64::from(nanos / 1_000_000)
    }

    pub fn uuid(self) -> Uuid {
        self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self).map_err(|_| Error::invalid("An id is a UUID"))
    }
}

/// A folder, and the connection through which it is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Area {
    pub folder: Location,
    pub connection: Id,
}
