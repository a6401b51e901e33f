//! How a request says that it may have been sent before.

use crate::clock::DAY_MS;
use crate::error::{Error, ErrorKind, Result};
use crate::secret::sha256_hex;

pub(super) const KEY_LIFETIME_DAYS: i64 = 31;
pub(super) const KEY_LIFETIME_MS: i64 = KEY_LIFETIME_DAYS * DAY_MS;

#[derive(Clone, Debug)]
pub enum Once {
    Key(String),
    Stream { producer: String, sequence: i64 },
}

/// Tables store these hashes, so how they are made must never change.
#[derive(Clone, Debug)]
pub(super) enum Claim {
    Key { id: String, fingerprint: String },
    Stream { id: String, sequence: i64 },
}

/// A table's record of rows that have landed.
pub(super) struct Earlier {
    /// For a key the version that added the rows, and for a stream the current one.
    pub version: String,
    pub warning: Option<String>,
}

fn short_hash(parts: [&str; 2]) -> String {
    sha256_hex(serde_json::json!(parts).to_string().as_bytes()).chars().take(32).collect()
}

impl Claim {
    pub fn new(once: &Once, caller: &str, mode: &str, body_hash: &str) -> Self {
        match once {
            Once::Key(key) => {
                Self::Key { id: short_hash([caller, key]), fingerprint: short_hash([mode, body_hash]) }
            }
            Once::Stream { producer, sequence } => {
                Self::Stream { id: short_hash([caller, producer]), sequence: *sequence }
            }
        }
    }

    pub fn id(&self) -> &str {
        let (Self::Key { id, .. } | Self::Stream { id, .. }) = self;
        id
    }
}

impl Earlier {
    pub fn of_key(sent: &str, recorded: &str, version: i64) -> Result<Self> {
        if sent != recorded {
            let message = format!(
                "This Idempotency-Key was already used for other rows or another mode, in version {version}. Give \
                 each batch a key of its own"
            );
            return Err(Error::new(ErrorKind::Unprocessable, message));
        }
        Ok(Self { version: version.to_string(), warning: None })
    }

    pub fn of_stream(sent: i64, recorded: i64, version: String) -> Option<Self> {
        let warning = (sent < recorded).then(|| {
            format!(
                "This producer has reached sequence {recorded}, so {sent} counts as committed. If it has started \
                 counting again, or sends several batches at once, these rows have not landed"
            )
        });
        (sent <= recorded).then_some(Self { version, warning })
    }
}
