//! Says what a table holds and how it changed.

use crate::catalog::Catalog;
use crate::jobs::{Jobs, Runner};
use crate::state::Db;

/// Cheap to clone.
#[derive(Clone)]
pub struct Inspector {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
    memory_bytes: usize,
}

impl Inspector {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs, memory_bytes: usize) -> Self {
        Self { catalog, db, jobs, memory_bytes }
    }

    pub fn handle_jobs(&self, _runner: &mut Runner) {}
}
