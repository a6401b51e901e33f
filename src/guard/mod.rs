//! Looks over untrusted bytes before a library parses them, for whatever would make that library overflow
//! the stack or allocate without bound. Either ends the process, and can't be caught.

mod json;
mod parquet;
pub mod thrift;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use self::json::{check_json, parse_json};
pub use self::parquet::parquet_metadata;

/// The Parquet and Arrow decoders panic on some damage, which is the input's fault all the same.
pub fn surviving<T>(decode: impl FnOnce() -> T) -> Result<T, &'static str> {
    catch_unwind(AssertUnwindSafe(decode)).map_err(|_| "it can't be decoded")
}
