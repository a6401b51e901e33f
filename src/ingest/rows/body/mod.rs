//! Reads a request's body. Its first bytes say what it is, since clients' content types can't be trusted.

mod arrow_messages;
pub(super) mod columnar;
pub(super) mod json;
mod parquet_pages;
mod parquet_strings;

use std::fmt::Display;
use std::io::Read;

use arrow::array::RecordBatch;
use bytes::Bytes;

use self::json::JsonRows;
use super::budget::Budget;
use crate::error::{Error, ErrorKind, Result};
use crate::guard::surviving;
use crate::secret::sha256_hex;

const MAX_ROWS: usize = 10_000_000;
pub(super) const MAX_COLUMNS: usize = 10_000;

pub(super) struct Body {
    pub rows: Rows,
    /// Of the unpacked bytes, since gzip stamps each archive with the time.
    pub hash: String,
}

pub(super) enum Rows {
    Json(JsonRows),
    Arrow(Vec<RecordBatch>),
}

impl Body {
    pub fn read(sent: Bytes, budget: Budget) -> Result<Self> {
        let bytes = match *sent {
            [0x1f, 0x8b, ..] => unpack("gzip", flate2::read::MultiGzDecoder::new(&*sent), budget)?,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                unpack("zstd", zstd::Decoder::new(&*sent).map_err(Error::internal)?, budget)?
            }
            _ => sent,
        };
        let hash = sha256_hex(&bytes);
        let rows = if bytes.starts_with(parquet_pages::MAGIC) {
            let read = surviving(|| columnar::read_parquet(bytes, budget));
            Rows::Arrow(read.map_err(|cause| unreadable("Parquet", cause))??)
        } else if bytes.starts_with(arrow_messages::FILE_MAGIC) || bytes.starts_with(arrow_messages::MARKER) {
            let read = surviving(|| columnar::read_arrow(&bytes, budget));
            Rows::Arrow(read.map_err(|cause| unreadable("Arrow", cause))??)
        } else {
            Rows::Json(JsonRows::read(&bytes)?)
        };
        Ok(Self { rows, hash })
    }
}

impl Rows {
    pub fn count(&self) -> usize {
        match self {
            Self::Json(rows) => rows.count(),
            Self::Arrow(batches) => batches.iter().map(RecordBatch::num_rows).sum(),
        }
    }
}

fn unpack(format: &str, packed: impl Read, mut budget: Budget) -> Result<Bytes> {
    let mut bytes = Vec::new();
    let read = packed.take((budget.limit() as u64).saturating_add(1)).read_to_end(&mut bytes);
    read.map_err(|cause| {
        Error::invalid(format!("The body starts as {format}, but is damaged or cut short: {cause}"))
    })?;
    budget.spend(bytes.len(), 1)?;
    Ok(bytes.into())
}

fn unreadable(format: &str, cause: impl Display) -> Error {
    Error::invalid(format!("The body starts as {format}, but can't be read: {:.500}", cause.to_string()))
}

fn several_in_one(what: &str) -> Error {
    Error::invalid(format!("The body goes on after the end of its {what}. Send one {what} in each request"))
}

fn check_rows(count: usize) -> Result<()> {
    if count <= MAX_ROWS {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("The body has more than {MAX_ROWS} rows. Send smaller batches"),
    ))
}

pub(super) fn check_columns(count: usize) -> Result<()> {
    if count <= MAX_COLUMNS {
        return Ok(());
    }
    Err(Error::new(ErrorKind::TooLarge, format!("The rows have more than {MAX_COLUMNS} fields")))
}
