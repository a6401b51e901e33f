//! The Iceberg format by itself: metadata, updates, manifests and deletes. No I/O policy, no Delta.

pub mod json;
pub mod metadata;
pub mod partition;
pub mod schema;
pub mod snapshot;
pub mod sort;
pub mod types;
