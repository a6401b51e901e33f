//! Sandur is an Apache Iceberg REST catalog in which a table's format stops mattering.
//!
//! The product is the `sandur` binary and its HTTP API; `docs/architecture.md` describes the modules.

mod access;
mod catalog;
mod cli;
mod clock;
mod cpu;
mod decimal;
mod delta;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod guard;
mod http;
mod iceberg;
mod import;
mod ingest;
mod inspect;
mod int96;
mod jobs;
mod memory;
mod metrics;
mod names;
mod remote;
mod rows;
mod secret;
mod state;
mod storage;
mod translate;
mod upkeep;

// Without it, a build for fuzzing compiles only what the targets reach.
#[cfg(not(fuzzing))]
pub use cli::run;
