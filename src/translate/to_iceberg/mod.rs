//! A Delta snapshot in, Iceberg metadata and notes out.
