//! Writes a request's rows to a table of either format, exactly once.
//!
//! A request passes through these in order:
//!
//! 1. [`service`] reads the `body`, and finds the table or has `create` make it.
//! 2. [`queue`] converts the rows for the table's `columns`, and groups the requests that wait together.
//! 3. [`writer`] writes a group's data files.
//! 4. [`delta`] or [`iceberg`] commits them, with the requests' claims.

mod adopted_claims;
mod body;
mod budget;
mod cell;
mod check;
mod claim;
mod columns;
mod convert;
mod create;
mod delta;
#[cfg(feature = "testing")]
pub mod fuzz;
mod iceberg;
mod iceberg_claims;
mod infer;
mod json_text;
mod options;
mod queue;
mod request;
mod response;
mod service;
mod shape;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::adopted_claims::carry_over_claims;
pub use self::body::csv::{CsvOptions, DateOrder, DecimalMark};
pub use self::check::RowsCheck;
pub use self::options::{DstOffset, IcebergLayout, Idempotency, Mode, OnBadValue, Options, TimeUnit};
pub use self::request::Target;
pub use self::response::PostResponse;
pub use self::service::RowService;
pub use self::syntax::{parse_columns, parse_partitioning};
