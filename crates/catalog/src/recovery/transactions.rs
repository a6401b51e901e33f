//! What all tables together show of the transactions over several of them.

use std::collections::{HashMap, HashSet};

use sandur_storage::Location;
use uuid::Uuid;

use crate::inventory::Lines;
use crate::versions::TransactionPart;

#[derive(Default)]
pub(super) struct Transactions {
    committed: HashSet<Uuid>,
    /// The indexes of the parts that are, or are about to be, their tables' versions.
    taken: HashMap<Uuid, HashSet<u16>>,
}

impl Transactions {
    /// Those that a table has gone on from, which it can only once they are committed.
    pub fn committed_in(lines: &Lines) -> HashSet<Uuid> {
        let earlier = lines.current.iter().chain(&lines.others).flat_map(|line| line.earlier_files());
        earlier.filter_map(TransactionPart::of).map(|part| part.transaction).collect()
    }

    /// `version` is the file that a table ends at, unless its transaction proves incomplete.
    pub fn add_table(&mut self, committed: &HashSet<Uuid>, version: Option<&Location>) {
        self.committed.extend(committed);
        if let Some(part) = version.and_then(TransactionPart::of) {
            self.taken.entry(part.transaction).or_default().insert(part.index);
        }
    }

    /// Why a table can't move to `file` without a question.
    pub fn doubt_about(&self, file: &Location) -> Option<String> {
        let TransactionPart { transaction, count, .. } = TransactionPart::of(file)?;
        let taken = self.taken.get(&transaction).map_or(0, HashSet::len);
        if self.committed.contains(&transaction) || taken >= usize::from(count) {
            return None;
        }
        Some(format!(
            "Its newest commit belongs to a transaction over {count} tables, of which only {taken} would get it. \
             Either a crash cut that short, or the others are still to decide, or have been dropped or put back"
        ))
    }
}
