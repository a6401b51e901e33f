//! Black-box tests of the `sandur` binary, in one test binary so that it is linked once.
//!
//! They run on SQLite, or on Postgres if `SANDUR_TEST_DATABASE_URL` holds a superuser's URL.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod bad_input;
mod batches;
mod checks;
mod commits;
mod console;
mod conversions;
mod delta_shortcuts;
mod events;
mod finding;
mod functions;
mod gateway;
mod generated_files;
mod health;
mod iceberg_folders;
mod idempotency;
mod imports;
mod inspect;
mod layers;
mod long_conversions;
mod memory;
mod metrics;
mod mirrors;
mod namespaces;
mod neighbours;
mod openapi;
mod optimize;
mod planning;
mod reading;
mod recovery;
mod repaired_files;
mod rollback;
mod rounds;
mod rows;
mod schedules;
mod secret_files;
mod shortcut_options;
mod start;
mod stores;
mod support;
mod tables;
mod traces;
mod unity;
mod vacuum;
mod views;
