//! What a request asks for besides its rows, and what it is told.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::claim::Once;
use super::convert::ParseFailure;
use super::syntax::Partitioning;
use crate::catalog::shortcuts::Format;
use crate::iceberg::types::Field;
use crate::storage::Location;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub format: Option<Format>,
    pub layout: Layout,
    pub location: Option<Location>,
    pub mode: Mode,
    pub columns: Option<Vec<Field>>,
    pub partition_by: Option<Vec<Partitioning>>,
    pub add_columns: bool,
    pub on_bad_value: OnBadValue,
    pub time_zone: Tz,
    pub once: Option<Once>,
}

/// Who decides a new Iceberg table's version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    #[default]
    Catalog,
    Folder,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Append,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnBadValue {
    #[default]
    Null,
    Refuse,
}

/// What became of a request's rows.
#[derive(Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Landed {
    /// Whether this request committed rows.
    pub committed: bool,
    /// An earlier request with the same key or sequence number did.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub already_committed: bool,
    /// The Delta version or Iceberg snapshot id that has the rows; null if there were none.
    pub version: Option<String>,
    /// Whether this request made the table.
    pub created: bool,
    pub rows_written: usize,
    /// How many values became null because their columns can't hold them.
    pub parse_failures: u64,
    /// The first ten.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parse_failure_examples: Vec<ParseFailure>,
    /// The first hundred fields that filled no column.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_fields: Vec<String>,
    /// The size of the commit's data files, which other requests may share.
    pub bytes_written: u64,
    pub data_files: usize,
    /// How many data files the table has after the commit; null if there was none, or the table doesn't say.
    pub live_files: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub checkpointed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}
