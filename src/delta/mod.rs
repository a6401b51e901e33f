//! The Delta format by itself: the log, its schema and deletion vectors. No Iceberg.
