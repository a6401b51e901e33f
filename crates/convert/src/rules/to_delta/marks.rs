//! What a file's values mean for its repair, beyond its fields. It is kept, so that no footer is read twice.

use std::collections::BTreeSet;

use sandur_iceberg::name_mapping::NameMapping;
use sandur_iceberg::value::Value;
use sandur_parquet::{FileField, FileType, Footer, LeafStats, Scalar};
use sandur_table::delta::iceberg_value;
use serde::{Deserialize, Serialize};

use super::stored::IdentityValues;

// Stored, so no name ever changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    /// A struct outside lists and maps that has a required field, and may be NULL.
    MayBeNull,
    /// A leaf that may hold values which Spark shifts from its legacy calendar.
    MayShift,
    /// An INT96 leaf whose values are known to lie in the years 1677 to 2262.
    WithinNanos,
    /// A leaf with a NaN, whose bounds say that all its values are one number.
    HiddenNan,
    /// A leaf without a field id, whose values aren't the file's partition value for that column.
    NotPartitionValue,
}

/// Each with the number of its field among all the file's fields, depth first. Most files have none.
pub type Marks = BTreeSet<(u32, Mark)>;

/// The leaves whose values must be read before [`marks_of`]. Unread INT96 values are taken to need a repair.
pub(super) fn leaves_to_scan(footer: &Footer, with_int96: bool) -> Vec<usize> {
    let is_open = |leaf: &LeafStats| {
        leaf.has_hidden_nan().is_none() || (with_int96 && leaf.has_int96_beyond_nanos().is_none())
    };
    footer.leaves.iter().enumerate().filter(|(_, leaf)| is_open(leaf)).map(|(at, _)| at).collect()
}

pub(super) fn marks_of(footer: &Footer, mapping: Option<&NameMapping>, partition: &IdentityValues) -> Marks {
    let mapped = mapping.into_iter().flat_map(|mapping| &mapping.0);
    let identities: Vec<_> =
        mapped.filter_map(|it| Some((&it.names, partition.get(&it.field_id?)?))).collect();
    let mut walk = Walk { leaves: &footer.leaves, next_node: 0, marks: Marks::new() };
    for field in footer.fields.iter() {
        if field.id.is_none()
            && field.children.is_empty()
            && let Some((_, value)) = identities.iter().find(|(names, _)| names.contains(&field.name))
            && walk.leaves.first().is_some_and(|leaf| contradicts(leaf, value.as_ref()))
        {
            walk.marks.insert((walk.next_node, Mark::NotPartitionValue));
        }
        walk.visit(field, Parent::Present);
    }
    walk.marks
}

fn contradicts(leaf: &LeafStats, value: Option<&Value>) -> bool {
    let Some(value) = value else { return leaf.has_value };
    let is_it = |bound: &Scalar| match iceberg_value(bound.clone()) {
        bound @ (Value::Int(_) | Value::Long(_)) => bound.as_i64() == value.as_i64(),
        bound @ (Value::Float(_) | Value::Double(_)) => bound.as_f64() == value.as_f64(),
        bound => bound.to_bytes() == value.to_bytes(),
    };
    leaf.has_null || leaf.range.as_ref().is_some_and(|(min, max)| !is_it(min) || !is_it(max))
}

#[derive(Clone, Copy, PartialEq)]
enum Parent {
    Present,
    MayBeNull,
    InListOrMap,
}

struct Walk<'a> {
    /// From the first leaf of the next field on.
    leaves: &'a [LeafStats],
    next_node: u32,
    marks: Marks,
}

impl Walk<'_> {
    fn visit(&mut self, field: &FileField, parent: Parent) {
        let node = self.next_node;
        self.next_node += 1;
        let inside = match field.kind {
            FileType::List | FileType::Map => Parent::InListOrMap,
            FileType::Struct if parent == Parent::InListOrMap => parent,
            FileType::Struct if parent == Parent::Present && field.is_required => parent,
            FileType::Struct if self.leaves.iter().take(field.leaf_count()).any(|it| it.is_null_free) => {
                Parent::Present
            }
            FileType::Struct => Parent::MayBeNull,
            _ => return self.visit_leaf(node, field.kind),
        };
        if inside == Parent::MayBeNull && field.children.iter().any(|child| child.is_required) {
            self.marks.insert((node, Mark::MayBeNull));
        }
        field.children.iter().for_each(|child| self.visit(child, inside));
    }

    fn visit_leaf(&mut self, node: u32, kind: FileType) {
        let Some(leaf) = self.leaves.split_off_first() else { return };
        if leaf.has_shifted_values() != Some(false) {
            self.marks.insert((node, Mark::MayShift));
        }
        if kind == FileType::Int96 && leaf.has_int96_beyond_nanos() == Some(false) {
            self.marks.insert((node, Mark::WithinNanos));
        }
        if leaf.has_hidden_nan() != Some(false) {
            self.marks.insert((node, Mark::HiddenNan));
        }
    }
}
