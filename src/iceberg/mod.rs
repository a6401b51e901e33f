//! The Iceberg format by itself: metadata, updates, manifests and deletes. No I/O policy, no Delta.
