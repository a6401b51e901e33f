//! Reads data files' footers, and remembers them so that none is read twice.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};

use super::files::Listed;
use super::output::lock;
use crate::cpu::ahead;
use crate::delta::Footer;
use crate::error::Result;
use crate::storage::{Location, Store};
use crate::translate::to_iceberg::{Facts, Plan};

const CONCURRENT_READS: usize = 64;

#[derive(Default)]
pub struct Footers(Mutex<Known>);

#[derive(Default)]
struct Known {
    distinct: HashSet<Arc<Facts>>,
    by_path: HashMap<u128, Seen>,
}

struct Seen {
    facts: Arc<Facts>,
    rows: i64,
    size: i64,
}

impl Footers {
    /// Equal facts share one allocation, by which they are then told apart.
    pub fn share(&self, facts: Arc<Facts>) -> Arc<Facts> {
        let distinct = &mut lock(&self.0).distinct;
        distinct.get(&facts).cloned().unwrap_or_else(|| {
            distinct.insert(facts.clone());
            facts
        })
    }

    /// Keeps what is known of these files for when they are translated again.
    pub fn remember<'a>(&self, files: impl IntoIterator<Item = &'a Listed>) {
        let mut known = lock(&self.0);
        for Listed { path, entry, checked } in files {
            if let Some(facts) = checked.clone().filter(|facts| !facts.is_corrected) {
                let (rows, size) = (entry.file.record_count, entry.file.file_size_in_bytes);
                known.by_path.insert(*path, Seen { facts, rows, size });
            }
        }
    }

    /// Fills in what is remembered of these files, unless the log now tells another story.
    pub fn recall(&self, files: &mut [Listed]) {
        let known = lock(&self.0);
        for Listed { path, entry, checked } in files {
            let file = &mut entry.file;
            let fits = |seen: &&Seen| {
                seen.size == file.file_size_in_bytes && [0, seen.rows].contains(&file.record_count)
            };
            if let Some(seen) = known.by_path.get(path).filter(fits) {
                (file.record_count, *checked) = (seen.rows, Some(seen.facts.clone()));
            }
        }
    }

    /// Reads the footers at the `chosen` positions of `files`, and corrects those entries. Each position
    /// comes with whether its file has a deletion vector. Returns whether any entry changed.
    pub async fn check(
        &self,
        source: &Store,
        plan: &Plan,
        files: &mut [Listed],
        chosen: Vec<(usize, bool)>,
    ) -> Result<bool> {
        let mut reads = Vec::with_capacity(chosen.len());
        for &(position, has_vector) in &chosen {
            let (source, file) = (source.clone(), &files[position].entry.file);
            let (location, size) = (Location::parse(&file.path)?, file.file_size_in_bytes.unsigned_abs());
            reads.push(
                async move { Ok((position, has_vector, Footer::read(&source, &location, size).await?)) },
            );
        }
        let mut footers = stream::iter(reads).map(ahead).buffered(CONCURRENT_READS).boxed();
        let mut is_corrected = false;
        while let Some((position, has_vector, footer)) = footers.try_next().await? {
            let listed = &mut files[position];
            let facts = plan.correct(&mut listed.entry.file, footer, has_vector);
            is_corrected |= facts.is_corrected;
            listed.checked = Some(self.share(Arc::new(facts)));
        }
        self.remember(chosen.iter().map(|&(position, _)| &files[position]));
        Ok(is_corrected)
    }
}
