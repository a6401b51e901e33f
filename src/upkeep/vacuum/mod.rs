//! Expires snapshots, and deletes the files that nothing needs.

use crate::catalog::Catalog;
use crate::jobs::{Jobs, Runner};
use crate::state::Db;

/// Cheap to clone.
#[derive(Clone)]
pub struct Cleaner {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
}

impl Cleaner {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs) -> Self {
        Self { catalog, db, jobs }
    }

    pub fn handle_jobs(&self, _runner: &mut Runner) {}
}
