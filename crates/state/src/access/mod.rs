//! Who is calling, and what they may do.

mod actor;
mod cache;
mod caller;
mod clients;
mod console_sessions;
mod grants;
mod holders;
mod keys;
mod oidc;
mod profile;
mod sign_in;
mod table_keys;
mod throttle;

pub use actor::Actor;
pub use caller::{Call, Caller, ExpectedEntry};
pub use clients::ClientChange;
pub use console_sessions::ConsoleSession;
pub use holders::{RoleHolders, Subject};
pub use oidc::{OidcSettings, PendingSignIn};
pub use profile::Profile;
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use sign_in::{IssuedToken, WRONG_SECRET};
pub use table_keys::TableKey;

use crate::Db;
pub use crate::Level;

pub const DEFAULT_CONSOLE_SECONDS: u32 = 12 * 3600;

pub struct Access {
    db: Db,
    sessions: sign_in::Sessions,
    console_lifetime_seconds: u32,
    oidc: Option<oidc::Oidc>,
    callers: cache::CallerCache,
    key_secrets: keys::Secrets,
    throttle: throttle::Throttle,
}

impl Access {
    pub fn new(db: Db, token_lifetime_seconds: u32) -> Result<Self> {
        Ok(Self {
            sessions: sign_in::Sessions::new(db.key(), token_lifetime_seconds)?,
            console_lifetime_seconds: DEFAULT_CONSOLE_SECONDS,
            oidc: None,
            callers: cache::CallerCache::new(),
            key_secrets: keys::Secrets::new(),
            throttle: throttle::Throttle::new(),
            db,
        })
    }

    /// Also accepts tokens from the issuers in `settings`, if it names any.
    pub fn with_oidc(self, settings: OidcSettings) -> Result<Self> {
        ensure!(
            settings.client_id.is_none() || !settings.issuers.is_empty(),
            "--oidc-client-id needs --oidc-issuer"
        );
        let oidc = (!settings.issuers.is_empty()).then(|| oidc::Oidc::new(settings)).transpose()?;
        Ok(Self { oidc, ..self })
    }

    /// Makes this replica read every caller's grants anew, as it must after an object has moved.
    pub fn forget_callers(&self) {
        self.callers.forget();
    }

    /// Runs a change to clients, roles or grants once, and makes it hold on this replica at once.
    async fn change<T>(&self, call: &Call, work: impl Future<Output = Result<T>>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Sync,
    {
        let outcome = self.db.once(call.receipt(), work).await;
        if outcome.as_ref().err().is_none_or(Error::is_transient) {
            self.forget_callers();
        }
        outcome
    }
}

fn unauthenticated(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unauthenticated, message)
}

fn expired() -> Error {
    unauthenticated("The token has expired")
}

fn not_valid() -> Error {
    unauthenticated("The token is not valid")
}
