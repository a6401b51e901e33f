//! What operations need to know about a kind of table. They never look at the kind itself.
//!
//! Each match names every kind, so that a new one doesn't compile until it has its answers.

use sandur_state::{Entry, Kind};

use crate::shortcuts::{Format, ShortcutOptions};

pub fn format_of_kind(kind: Kind) -> Format {
    match kind {
        Kind::Delta => Format::Delta,
        Kind::Managed | Kind::View | Kind::IcebergFolder | Kind::Remote => Format::Iceberg,
    }
}

/// The format of the table's own metadata, and so of the committer that changes it.
pub fn format_of(table: &Entry) -> Format {
    format_of_kind(table.kind)
}

/// Whether it is a Delta table that Iceberg engines may commit to.
pub(crate) fn is_writable_delta(table: &Entry) -> bool {
    format_of(table) == Format::Delta && ShortcutOptions::of(table).is_ok_and(|options| options.writable)
}

/// Whether Sandur optimizes and vacuums the table. Any other is maintained by the system that decides its version.
pub fn takes_upkeep(table: &Entry) -> bool {
    match table.kind {
        Kind::Managed | Kind::Delta => true,
        Kind::View | Kind::IcebergFolder | Kind::Remote => false,
    }
}

/// Whether the table is read through the remote catalog of the import that linked it.
pub fn follows_remote_catalog(table: &Entry) -> bool {
    match table.kind {
        Kind::Remote => true,
        Kind::Managed | Kind::View | Kind::Delta | Kind::IcebergFolder => false,
    }
}
