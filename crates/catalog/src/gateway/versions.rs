//! Keeps a translated log from reusing a version number that another table had under the same name.

use sandur_convert::to_delta::MAX_VERSION;
use sandur_core::error::Result;
use sandur_core::secret::sha256_hex;
use sandur_state::access::Call;
use sandur_state::{Entry, ServedVersion};

use super::Gateway;
use crate::attempts::{MAX_SWAP_ATTEMPTS, too_contended};
use crate::convert::DeltaView;
use crate::gateway_paths::gateway_path;

fn path_hash(bucket: &str, entry: &Entry) -> String {
    sha256_hex(gateway_path(bucket, &entry.identifier).as_bytes())
}

fn as_recorded(version: u64) -> i64 {
    version.min(MAX_VERSION).cast_signed()
}

impl Gateway {
    /// An Iceberg table's view, once its versions are recorded as served under the table's name.
    pub(crate) async fn view_to_serve(&self, call: &Call, bucket: &str, entry: Entry) -> Result<DeltaView> {
        let path = path_hash(bucket, &entry);
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let before = self.db.served_version(&path).await?;
            let open = async {
                match before {
                    Some(other) if other.entry != entry.id => {
                        self.conversions
                            .restart_delta_view(call, entry.clone(), other.version.cast_unsigned())
                            .await
                    }
                    _ => self.conversions.open_as_delta(call, entry.clone()).await,
                }
            };
            let view = self.conversions.for_client(&entry, Box::pin(open)).await?;
            let served = ServedVersion { entry: entry.id, version: view.version().cast_signed() };
            if before.is_some_and(|before| before.entry == entry.id && before.version >= served.version)
                || self.db.raise_served_version(&path, served, view.first_version().cast_signed()).await?
            {
                return Ok(view);
            }
        }
        Err(too_contended())
    }

    /// A Delta table keeps its own numbers. They are recorded for the table that has its name next.
    pub(super) async fn record_served_version(
        &self,
        bucket: &str,
        entry: &Entry,
        version: u64,
    ) -> Result<()> {
        let served = ServedVersion { entry: entry.id, version: as_recorded(version) };
        self.db.raise_served_version(&path_hash(bucket, entry), served, i64::MAX).await.map(drop)
    }

    /// Whether this version of a Delta table, or a later one, is recorded under the table's name.
    pub(super) async fn is_recorded_as_served(
        &self,
        bucket: &str,
        entry: &Entry,
        version: u64,
    ) -> Result<bool> {
        let served = self.db.served_version(&path_hash(bucket, entry)).await?;
        Ok(served.is_some_and(|served| served.entry == entry.id && served.version >= as_recorded(version)))
    }
}
