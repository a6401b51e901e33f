//! Fingerprints of files, and comparisons.
