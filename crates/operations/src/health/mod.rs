//! Finds what is wrong before a reader does, and reports it.
//!
//! [`Monitor`] looks at storage in the background and stores what it finds. [`Health`] reads only the database: those
//! findings, and the last outcomes that conversions, mirrors, schedules, imports and jobs store themselves.

mod backlog;
mod certificate;
mod files;
mod metrics;
mod monitor;
mod problem;
mod remedy;
mod report;
mod sweep;

use std::sync::Arc;
use std::time::Instant;

use sandur_catalog::Catalog;
use sandur_state::Db;

pub use self::certificate::Certificate;
pub use self::monitor::Monitor;
pub use self::problem::{Problem, ProblemKind, RemedyAction};
pub(crate) use self::remedy::problems_of_entry;
pub use self::report::{
    FolderProblems, ImportProblems, JobProblems, NamedProblems, Report, ScheduleProblems, TableProblems,
};
pub use self::sweep::Pace;

pub struct Health {
    catalog: Catalog,
    db: Db,
    /// `None` if this replica serves no TLS.
    certificate: Option<Arc<dyn Certificate>>,
    /// When the problems were last counted for the metrics.
    counted: tokio::sync::Mutex<Option<Instant>>,
}

impl Health {
    pub fn new(catalog: Catalog, db: Db, certificate: Option<Arc<dyn Certificate>>) -> Self {
        metrics::start_at_zero();
        Self { catalog, db, certificate, counted: tokio::sync::Mutex::default() }
    }
}
