//! Rewrites a table's files without changing its rows.

use crate::catalog::Catalog;
use crate::jobs::{Jobs, Runner};
use crate::state::Db;

/// Cheap to clone.
#[derive(Clone)]
pub struct Optimizer {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
    memory_bytes: usize,
}

impl Optimizer {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs, memory_bytes: usize) -> Self {
        Self { catalog, db, jobs, memory_bytes }
    }

    pub fn handle_jobs(&self, _runner: &mut Runner) {}
}
