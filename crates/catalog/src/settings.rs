//! What the server's flags set for the catalog.

use std::time::Duration;

use sandur_core::secret::SecretKey;
use sandur_storage::Location;

use crate::remote::Outbound;

pub struct Settings {
    /// The database file and the secret key, which no connection may reach.
    pub private_files: Vec<Location>,
    /// Only then can engines be expected to read this machine's disk.
    pub listens_on_loopback: bool,
    pub cache_bytes: u64,
    /// The most data files in one answer of scan planning.
    pub plan_page_files: usize,
    /// How long a generated file outlives the last snapshot that needed it.
    pub translation_grace_ms: i64,
    /// How long a client waits for a conversion before it is told to try again.
    pub conversion_wait: Duration,
    /// The `repair-bytes` of a table that has no such option.
    pub repair_bytes: u64,
    /// Whether linking a table, or our own commit to a Delta table, starts its conversion.
    pub converts_on_link: bool,
    /// Whether linking an Iceberg table starts its conversion too. Most are never read as Delta.
    pub expects_delta_readers: bool,
    /// How long a dropped table can be restored.
    pub undrop_ms: i64,
    /// The addresses that remote catalogs may have.
    pub outbound: Outbound,
    /// From [`Db::actor_key`](sandur_state::Db::actor_key).
    pub actor_key: SecretKey,
}
