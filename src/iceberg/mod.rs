//! The Iceberg format by itself: metadata, updates, manifests and deletes. No I/O policy, no Delta.

mod avro;
pub mod json;
pub mod manifest;
pub mod metadata;
pub mod name_mapping;
pub mod partition;
pub mod position_deletes;
pub mod puffin;
pub mod schema;
pub mod snapshot;
pub mod sort;
pub mod types;
pub mod value;
