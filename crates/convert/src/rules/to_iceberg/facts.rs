//! What is kept of a data file's footer, so that it is read once.

use std::collections::BTreeSet;
use std::sync::Arc;

use sandur_parquet::{FileField, repair};
use serde::{Deserialize, Serialize};

use crate::rules::RepairReason;

/// Holds no value of any one file, so files from the same writer and schema mostly have the same facts.
/// Leaves are numbered as in `Footer::leaves`, and listed in that order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Facts {
    pub(super) fields: Arc<Vec<FileField>>,
    /// Leaves of which nothing was found out, because the table lacked them or left them out.
    pub(super) unexamined: Vec<usize>,
    /// Leaves with values that Spark shifts from its legacy calendar.
    pub(super) shifted: Vec<usize>,
    /// INT96 leaves with values outside the years 1677 to 2262.
    pub(super) beyond_nanos: Vec<usize>,
    /// Leaves that hold NaN beside one other value, which their bounds give for all.
    pub(super) hiding_nan: Vec<usize>,
    /// Required leaves of a struct that may be NULL in some row.
    pub(super) required_in_null: Vec<usize>,
    /// Leaves for which the log's statistics may not hold.
    pub(super) unsound: Vec<usize>,
    /// Leaves of NOT NULL columns that hold nulls.
    pub(super) holding_nulls: Vec<usize>,
    /// For the partition columns that the file stores, or whose value names no time zone.
    pub(super) partitions: Vec<PartitionFacts>,
    /// Whether the log's bounds stood in for reading some leaf's values.
    pub(super) trusts_log: bool,
    /// Whether the footer names the zone in which timestamps are shifted.
    pub(super) has_calendar_zone: bool,
    /// Whether the log gives another size or row count.
    pub(super) is_misstated: bool,
    pub(super) has_wrong_statistics: bool,
    /// Set if the file is served as a repaired copy.
    pub(super) copy: Option<CopyFacts>,
}

/// Offsets are in microseconds, from a timestamp without a zone read as UTC. For other values they are 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionFacts {
    pub key: String,
    /// That of the zone which the file shows.
    pub shown_offset: Option<i64>,
    /// That of the value which the file stores, if it stores the log's value in every row.
    pub stored_offset: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct CopyFacts {
    /// All but the partition columns.
    pub columns: Vec<repair::Column>,
    pub reasons: BTreeSet<RepairReason>,
}

impl Facts {
    /// Why the file is served as a copy, if it is.
    pub fn reasons(&self) -> Option<&BTreeSet<RepairReason>> {
        self.copy.as_ref().map(|copy| &copy.reasons)
    }

    /// Whether the log's size, row count or statistics for the file are wrong.
    pub fn contradict_log(&self) -> bool {
        self.is_misstated || self.has_wrong_statistics
    }

    /// These facts, for a file that is served as `other`'s is.
    pub fn with_copy_of(self, other: &Self) -> Self {
        Self { copy: other.copy.clone(), ..self }
    }

    pub fn without_copy(&self) -> Self {
        Self { copy: None, ..self.clone() }
    }

    pub(super) fn partition(&self, key: &str) -> Option<&PartitionFacts> {
        self.partitions.iter().find(|partition| partition.key == key)
    }
}
