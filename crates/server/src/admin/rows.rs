//! Rows that are posted to a table.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use bytes::Bytes;
use http::HeaderMap;
use sandur_catalog::shortcuts::Format;
use sandur_core::error::{Error, Result, ensure};
use sandur_core::names::Identifier;
use sandur_operations::ingest::rows::{
    CsvOptions, DateOrder, DecimalMark, DstOffset, IcebergLayout, Idempotency, Mode, OnBadValue, Options,
    PostResponse, RowsCheck, Target, TimeUnit, parse_columns, parse_partitioning,
};
use sandur_state::access::Call;
use sandur_storage::Location;
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use crate::App;
use crate::error::ApiError;
use crate::extract::{InWarehouse, Query, flag};
use crate::gate::idempotency_key;
use crate::routes::{Route, post};

const DEFAULT_TIMEOUT_SECONDS: f64 = 120.0;
const MAX_TIMEOUT_SECONDS: f64 = 3600.0;
const MAX_PRODUCER_BYTES: usize = 200;

/// One row or an array of rows. JSON Lines, CSV, TSV, Parquet and Arrow are taken too, whatever the content type says.
#[derive(ToSchema)]
#[schema(value_type = Value)]
struct Rows(#[expect(dead_code, reason = "it only describes the body")] serde_json::Value);

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Parameters {
    /// The format of a new table; `iceberg` by default.
    #[param(inline)]
    format: Option<Format>,
    /// With `folder`, a new Iceberg table needs no catalog to be read.
    #[param(inline)]
    layout: Option<IcebergLayout>,
    /// The table's folder, under a writable connection. A new table is otherwise made in the warehouse.
    location: Option<String>,
    #[param(inline)]
    mode: Option<Mode>,
    /// Such as `ts:timestamptz not null,v:decimal(10,2)`.
    columns: Option<String>,
    /// For a new table, such as `site,day(ts),bucket(16,id)`.
    partition_by: Option<String>,
    /// Makes columns of the fields that match none.
    #[serde(default, deserialize_with = "flag")]
    add_columns: bool,
    /// What a value that its column can't hold does: it refuses the batch, which is the default, or becomes null.
    #[param(inline)]
    on_bad_value: Option<OnBadValue>,
    /// Leaves out fields that match no column, and all but one of those that match the same.
    #[serde(default, deserialize_with = "flag")]
    ignore_fields: bool,
    /// Rounds numbers and cuts times that have more digits than their columns keep.
    #[serde(default, deserialize_with = "flag")]
    round: bool,
    /// Reads blank text as null, except in string and binary columns.
    #[serde(default, deserialize_with = "flag")]
    blank_is_null: bool,
    /// What numbers for timestamps count since 1970, and the unit in which durations are stored. Without it, only
    /// evident milliseconds are taken.
    #[param(inline)]
    time_unit: Option<TimeUnit>,
    /// Reads a local time that the clocks skipped or repeated with the offset from before or after that change.
    #[param(inline)]
    dst_offset: Option<DstOffset>,
    /// The IANA zone of times that have no offset; UTC by default.
    time_zone: Option<String>,
    /// CSV's separator: `comma`, `semicolon`, `tab`, `pipe` or one character. By default it is found in the first rows.
    separator: Option<String>,
    /// Of text without a byte-order mark that isn't UTF-8, such as `windows-1252`.
    encoding: Option<String>,
    /// The line of CSV's header, from 1. With 0 there is none, and `columns` names the fields in their order.
    header_line: Option<usize>,
    /// How many rows at the end of CSV to leave out, not counting empty ones.
    footer_rows: Option<usize>,
    /// Reads CSV's quotes as ordinary text.
    #[serde(default, deserialize_with = "flag")]
    no_quotes: bool,
    /// Text that means null in CSV, such as `NA`. An empty field always does.
    null_value: Option<String>,
    /// Of CSV's numbers, where the values don't show it.
    #[param(inline)]
    decimal_mark: Option<DecimalMark>,
    /// Of CSV's dates that end with their year, where the values don't show it.
    #[param(inline)]
    date_order: Option<DateOrder>,
    /// With `sequence`, in place of an Idempotency-Key: a name for a stream of batches.
    producer: Option<String>,
    /// Grows with each of the producer's batches.
    #[param(minimum = 0)]
    sequence: Option<i64>,
    /// In seconds; 120 by default, and at most 3,600.
    timeout: Option<f64>,
}

pub(super) fn route() -> Route {
    post("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/rows", land)
        .streaming()
        .about("Write rows to a table, making it if need be")
        .query::<Parameters>()
        .may_take::<Rows>()
        .gives::<PostResponse>()
}

pub(super) fn check_route() -> Route {
    post("/admin/v1/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/rows/check", check)
        .streaming()
        .about("Say which columns and rows a post would store, writing nothing")
        .query::<Parameters>()
        .may_take::<Rows>()
        .gives::<RowsCheck>()
}

impl Parameters {
    fn deadline(&self) -> Result<Instant> {
        let seconds = self.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        ensure!(
            seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS,
            "`timeout` is above 0 and at most {MAX_TIMEOUT_SECONDS} seconds"
        );
        Ok(Instant::now() + Duration::from_secs_f64(seconds))
    }

    fn into_options(self, key: Option<String>) -> Result<Options> {
        let idempotency = match (key, self.producer, self.sequence) {
            (key, None, None) => key.map(Idempotency::Key),
            (None, Some(producer), Some(sequence)) => {
                ensure!(
                    (1..=MAX_PRODUCER_BYTES).contains(&producer.len()),
                    "`producer` has 1 to {MAX_PRODUCER_BYTES} bytes"
                );
                ensure!(sequence >= 0, "`sequence` can't be negative");
                Some(Idempotency::Producer { producer, sequence })
            }
            _ => {
                return Err(Error::invalid(
                    "Send both `producer` and `sequence`, or else an Idempotency-Key",
                ));
            }
        };
        let zone = |name: String| {
            name.parse().map_err(|_| {
                Error::invalid(format!("`time-zone` must be an IANA zone such as Europe/Paris, not {name:?}"))
            })
        };
        Ok(Options {
            format: self.format,
            layout: self.layout.unwrap_or_default(),
            location: self.location.as_deref().map(Location::parse).transpose()?,
            mode: self.mode.unwrap_or_default(),
            columns: self.columns.as_deref().map(parse_columns).transpose()?,
            partition_by: self.partition_by.as_deref().map(parse_partitioning).transpose()?,
            add_columns: self.add_columns,
            on_bad_value: self.on_bad_value.unwrap_or_default(),
            ignore_fields: self.ignore_fields,
            round: self.round,
            blank_is_null: self.blank_is_null,
            time_unit: self.time_unit,
            dst_offset: self.dst_offset,
            time_zone: self.time_zone.map(zone).transpose()?.unwrap_or_default(),
            csv: CsvOptions {
                separator: self.separator,
                encoding: self.encoding,
                header_line: self.header_line,
                footer_rows: self.footer_rows,
                no_quotes: self.no_quotes,
                null_value: self.null_value,
                decimal_mark: self.decimal_mark,
                date_order: self.date_order,
            },
            idempotency,
        })
    }
}

// The route's OpenAPI operation id is made from this name.
async fn land(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    parameters: Result<Query<Parameters>, ApiError>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<PostResponse>> {
    let sent = read_body(&app, body).await?;
    let Query(parameters) = parameters.map_err(|ApiError(error)| error)?;
    let deadline = parameters.deadline()?;
    let options = parameters.into_options(idempotency_key(&headers)?)?;
    Box::pin(app.rows.post(Target { call, warehouse, identifier, options, deadline }, sent)).await.map(Json)
}

async fn check(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    parameters: Result<Query<Parameters>, ApiError>,
    body: Body,
) -> Result<Json<RowsCheck>> {
    let sent = read_body(&app, body).await?;
    let Query(parameters) = parameters.map_err(|ApiError(error)| error)?;
    let deadline = parameters.deadline()?;
    let options = parameters.into_options(None)?;
    Box::pin(app.rows.check(Target { call, warehouse, identifier, options, deadline }, sent)).await.map(Json)
}

/// Comes first, so that a client who is still sending gets to hear any refusal.
async fn read_body(app: &App, body: Body) -> Result<Bytes> {
    app.bodies.read(body, app.rows.max_body_bytes, Some("--max-rows-bytes, within --memory-bytes")).await
}
