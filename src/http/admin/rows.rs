//! Rows that are posted to a table.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use http::HeaderMap;
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use crate::access::Call;
use crate::catalog::shortcuts::Format;
use crate::error::{Error, Result, ensure};
use crate::http::App;
use crate::http::extract::{InWarehouse, Query, flag};
use crate::http::gate::idempotency_key;
use crate::http::routes::{Route, post};
use crate::ingest::rows::{
    Landed, Layout, Mode, OnBadValue, Once, Options, Target, parse_columns, parse_partitioning,
};
use crate::names::Identifier;
use crate::storage::Location;

const DEFAULT_TIMEOUT_SECONDS: f64 = 120.0;
const MAX_TIMEOUT_SECONDS: f64 = 3600.0;
const MAX_PRODUCER_BYTES: usize = 200;

/// One row or an array of rows. JSON Lines, Parquet and Arrow are taken too, whatever the content type says.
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
    layout: Option<Layout>,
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
    /// What a value that its column can't hold does: it becomes null, or refuses the batch.
    #[param(inline)]
    on_bad_value: Option<OnBadValue>,
    /// The IANA zone of times that have no offset; UTC by default.
    time_zone: Option<String>,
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
        .gives::<Landed>()
}

impl Parameters {
    fn into_options(self, key: Option<String>) -> Result<Options> {
        let once = match (key, self.producer, self.sequence) {
            (key, None, None) => key.map(Once::Key),
            (None, Some(producer), Some(sequence)) => {
                ensure!(
                    (1..=MAX_PRODUCER_BYTES).contains(&producer.len()),
                    "`producer` has 1 to {MAX_PRODUCER_BYTES} bytes"
                );
                ensure!(sequence >= 0, "`sequence` can't be negative");
                Some(Once::Stream { producer, sequence })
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
            time_zone: self.time_zone.map(zone).transpose()?.unwrap_or_default(),
            once,
        })
    }
}

async fn land(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    parameters: Result<Query<Parameters>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Landed>> {
    // First, so that a client who is still sending gets to hear any refusal.
    let sent = app.bodies.read(body, app.rows.max_body_bytes, Some("--max-rows-bytes")).await?;
    let Query(parameters) = parameters?;
    let seconds = parameters.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    ensure!(
        seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS,
        "`timeout` is above 0 and at most {MAX_TIMEOUT_SECONDS} seconds"
    );
    let options = parameters.into_options(idempotency_key(&headers)?)?;
    let deadline = Instant::now() + Duration::from_secs_f64(seconds);
    Box::pin(app.rows.land(Target { call, warehouse, identifier, options, deadline }, sent)).await.map(Json)
}
