//! Holds a footer against the log, and makes its facts.

use std::collections::HashMap;
use std::sync::Arc;

use sandur_iceberg::types::PrimitiveType;
use sandur_iceberg::value::{MICROS_PER_DAY, Value};
use sandur_parquet::{FileField, FileForm, FileType, Footer, LeafStats};
use sandur_table::delta::{shown_offset, stored_offset};

use super::bounds::{LoggedStats, range_as};
use super::facts::{Facts, PartitionFacts};
use super::logged::LoggedFile;
use super::plan::Leaf;
use super::{Plan, matching};

/// The microseconds, in either direction from 1970, that surely fit into 64 bits of nanoseconds.
const SAFE_FOR_NANOS: i64 = i64::MAX / 1000 - MICROS_PER_DAY;

/// Remembers how the last file's leaves match the columns, since the next file mostly has the same.
#[derive(Clone)]
pub struct Inspector {
    plan: Arc<Plan>,
    fields: Option<Arc<Vec<FileField>>>,
    leaves: Vec<FileLeaf>,
    /// The positions in [`Plan::leaves`] of the columns that the file lacks.
    absent: Vec<usize>,
}

#[derive(Clone)]
struct FileLeaf {
    role: Role,
    is_shown: bool,
    kind: FileType,
    is_local: bool,
    is_unsigned: bool,
    is_required: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unknown,
    /// A column without statistics in the log, such as one in a list.
    Plain,
    /// The column at this position in [`Plan::leaves`].
    Described(usize),
    /// The column at this position in [`Plan::partition_columns`].
    Partition(usize),
}

impl Inspector {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { plan, fields: None, leaves: Vec::new(), absent: Vec::new() }
    }

    /// The leaves whose values have to be read before [`Self::facts`], since no statistics tell enough.
    pub fn leaves_to_scan(&mut self, file: &LoggedFile, footer: &Footer) -> Vec<usize> {
        self.match_leaves(&footer.fields);
        let needs_scan = |(leaf, stats): (&FileLeaf, &LeafStats)| match leaf.role {
            _ if !leaf.is_shown => false,
            Role::Partition(_) => !stats.is_range_complete,
            _ if self.plan.options.skips_repairs || is_settled(stats) => false,
            _ => !self.is_cleared_by_log(leaf, file, footer),
        };
        let needs = self.leaves.iter().zip(&footer.leaves).map(needs_scan);
        needs.enumerate().filter_map(|(position, is_needed)| is_needed.then_some(position)).collect()
    }

    pub fn facts(&mut self, file: &LoggedFile, footer: Footer) -> Facts {
        self.match_leaves(&footer.fields);
        let is_miscounted = file.rows != 0 && file.rows.unsigned_abs() != footer.rows;
        let mut facts = Facts { is_misstated: is_miscounted || file.size != footer.size, ..Facts::default() };
        for (position, (leaf, stats)) in self.leaves.iter().zip(&footer.leaves).enumerate() {
            match leaf.role {
                Role::Unknown => facts.unexamined.push(position),
                Role::Partition(_) => {}
                _ if is_settled(stats) => {}
                _ if self.is_cleared_by_log(leaf, file, &footer) => facts.trusts_log = true,
                _ => facts.unexamined.push(position),
            }
            if stats.has_shifted_values() == Some(true) {
                facts.shifted.push(position);
                facts.has_calendar_zone = footer.calendar.has_zone();
            }
            if stats.has_int96_beyond_nanos() == Some(true) {
                facts.beyond_nanos.push(position);
            }
            if stats.has_hidden_nan() == Some(true) {
                facts.hiding_nan.push(position);
            }
            if leaf.is_required && !stats.is_null_free && !stats.is_repeated() && stats.path().len() > 1 {
                facts.required_in_null.push(position);
            }
            if let Role::Described(column) = leaf.role {
                check_statistics(&self.plan.leaves[column], leaf, position, stats, file, &mut facts);
            }
        }
        let is_said_to_be_filled =
            |&column: &usize| file.metrics.null_value_counts.get(self.plan.leaves[column].id) == Some(0);
        facts.has_wrong_statistics |= !file.has_vector && self.absent.iter().any(is_said_to_be_filled);
        facts.partitions =
            (0..file.partition.len()).filter_map(|at| self.partition(at, file, &footer)).collect();
        Facts { fields: footer.fields, ..facts }
    }

    fn match_leaves(&mut self, fields: &Arc<Vec<FileField>>) {
        if self.fields.as_ref() == Some(fields) {
            return;
        }
        let plan = &self.plan;
        let described = plan.leaves.iter().enumerate().map(|(at, leaf)| (leaf.id, Role::Described(at)));
        let partitions =
            plan.partition_columns.iter().enumerate().map(|(at, it)| (it.id, Role::Partition(at)));
        let mut roles: HashMap<_, _> = described.chain(partitions).collect();
        let stored = plan.match_fields(fields);
        self.leaves.clear();
        for stored in matching::all(&stored).filter(|stored| stored.is_leaf()) {
            let field = stored.field;
            let role = match stored.column {
                Some(column) => roles.remove(&column.id).unwrap_or(Role::Plain),
                None => Role::Unknown,
            };
            self.leaves.push(FileLeaf {
                role,
                is_shown: stored.shown().is_some(),
                kind: field.kind,
                is_local: field.is_local,
                is_required: field.is_required,
                is_unsigned: field.form == Some(FileForm::Unsigned),
            });
        }
        self.absent = (0..plan.leaves.len()).filter(|&at| roles.contains_key(&plan.leaves[at].id)).collect();
        self.fields = Some(fields.clone());
    }

    /// Whether the log's bounds show that no value of the leaf is shifted or wraps around.
    fn is_cleared_by_log(&self, leaf: &FileLeaf, file: &LoggedFile, footer: &Footer) -> bool {
        let Role::Described(column) = leaf.role else { return false };
        let column = &self.plan.leaves[column];
        let one_day = match (leaf.kind, &column.of_type) {
            _ if self.plan.options.ignore_stats || file.rows.unsigned_abs() != footer.rows => return false,
            (FileType::Date, PrimitiveType::Date) => 1,
            (FileType::Timestamp | FileType::Int96, _) => MICROS_PER_DAY,
            _ => return false,
        };
        let logged = LoggedStats::of(&file.metrics, column);
        if logged.nulls == Some(file.rows) {
            return true;
        }
        let bound = |bound: &Option<Value>| bound.as_ref().and_then(Value::as_i64);
        let Some((lower, upper)) = bound(&logged.lower).zip(bound(&logged.upper)) else { return false };
        let first_unshifted = footer.calendar.first_unshifted(leaf.kind, leaf.is_local);
        first_unshifted.is_none_or(|first| lower > first.saturating_add(one_day))
            && (leaf.kind != FileType::Int96 || (-SAFE_FOR_NANOS <= lower && upper <= SAFE_FOR_NANOS))
    }

    fn partition(&self, position: usize, file: &LoggedFile, footer: &Footer) -> Option<PartitionFacts> {
        let column = &self.plan.partition_columns[position];
        let logged = &file.partition[position];
        let mut leaves = self.leaves.iter().zip(&footer.leaves);
        let stored = leaves.find(|(leaf, _)| leaf.role == Role::Partition(position));
        let Some(as_utc) = logged.as_utc else {
            let (leaf, stats) = stored?;
            let is_same = holds_only(leaf, stats, logged.value.as_ref(), &column.shown_type()?);
            let stored_offset = is_same.then_some(0);
            return Some(PartitionFacts { key: column.key.clone(), shown_offset: None, stored_offset });
        };
        let is_timestamp =
            |kind| matches!(kind, FileType::Timestamp | FileType::TimestampNanos | FileType::Int96);
        let stats = stored.filter(|(leaf, _)| is_timestamp(leaf.kind)).map(|(_, stats)| stats);
        Some(PartitionFacts {
            key: column.key.clone(),
            shown_offset: shown_offset(file.add.as_deref()?, &column.physical_name, footer, stats),
            stored_offset: stats.and_then(|stats| stored_offset(stats, as_utc)),
        })
    }
}

/// Whether the footer tells all that a repair depends on. No filter reaches into a list or map.
fn is_settled(stats: &LeafStats) -> bool {
    stats.has_shifted_values().is_some()
        && stats.has_int96_beyond_nanos().is_some()
        && (stats.has_hidden_nan().is_some() || stats.is_repeated())
}

fn check_statistics(
    column: &Leaf,
    leaf: &FileLeaf,
    position: usize,
    stats: &LeafStats,
    file: &LoggedFile,
    facts: &mut Facts,
) {
    let logged = LoggedStats::of(&file.metrics, column);
    let has_null = stats.has_null || leaf.kind == FileType::Null;
    if column.is_not_null && (has_null || logged.nulls.is_some_and(|nulls| nulls > 0)) {
        facts.holding_nulls.push(position);
    }
    let range = range_as(stats, leaf.kind, &column.of_type);
    // Writers disagree on which values the bounds of such leaves describe.
    let is_beyond_check = stats.has_shifted_values() == Some(true)
        || (stats.range.is_some() && range.is_none())
        || (leaf.is_unsigned && !stats.is_range_complete);
    if is_beyond_check {
        facts.unsound.push(position);
        return;
    }
    let is_outside = range.is_some_and(|(min, max)| {
        logged.lower.is_some_and(|lower| min < lower) || logged.upper.is_some_and(|upper| max > upper)
    });
    // Only claims by which a reader could skip rows count.
    if is_outside
        || (has_null && logged.nulls == Some(0))
        || (stats.has_value && logged.nulls == Some(file.rows))
    {
        facts.unsound.push(position);
        facts.has_wrong_statistics |= !file.has_vector;
    }
}

/// Whether every row of the leaf is known to have `value`.
fn holds_only(leaf: &FileLeaf, stats: &LeafStats, value: Option<&Value>, of_type: &PrimitiveType) -> bool {
    let Some(value) = value else { return stats.is_range_complete && !stats.has_value };
    // Writers widen the bounds of a zero to both signs.
    let is_same =
        |bound: &Value| bound == value || (value.as_f64() == Some(0.0) && bound.as_f64() == Some(0.0));
    stats.is_range_complete
        && !stats.has_null
        && range_as(stats, leaf.kind, of_type).is_some_and(|(min, max)| is_same(&min) && is_same(&max))
}
