//! Parquet footers: fetching one, and looking it over before the `parquet` crate parses it.
//!
//! A footer can make that parser overflow the stack or allocate without bound. Either ends the process, and
//! can't be caught.

mod calendar;
mod chunks;
mod fetch;
mod footer;
pub mod int96;
mod metadata;
pub mod pages;
pub mod repair;
mod scalar;
pub mod thrift;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sandur_core::error::Error;
use sandur_storage::Location;

pub use self::calendar::{NotRebased, SparkCalendar};
pub use self::fetch::parquet_footer;
pub use self::footer::{
    FileField, FileForm, FileType, Footer, FooterDecoder, LeafStats, LocalFooters, Writer, read_metadata,
};
pub use self::metadata::parquet_metadata;
pub use self::scalar::Scalar;

pub fn damaged(code: &'static str, file: &Location, cause: impl Display) -> Error {
    Error::refused(code, format!("{file} is damaged: {cause}. Restore the file from a backup"))
}

/// The Parquet and Arrow decoders panic on some damage, which is the input's fault all the same.
pub fn surviving<T>(decode: impl FnOnce() -> T) -> Result<T, &'static str> {
    catch_unwind(AssertUnwindSafe(decode)).map_err(|_| "it can't be decoded")
}

/// As [`surviving`], for a decoder that can also fail.
pub fn decoding<T, E: ToString>(decode: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    surviving(decode)?.map_err(|cause| cause.to_string())
}
