//! A browser's session in the console. Its cookie holds a random secret, which is no token and carries no rights.
//!
//! Each request reads the session from the database, so a sign-out holds on every replica at once.

use std::sync::Arc;
use std::time::Duration;

use sandur_core::clock::{SECOND_MS, now_ms};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::{Secret, sha256_hex};
use url::Url;

use super::cache::VerifiedCredential;
use super::oidc::{CodeFlow, PendingSignIn, ProviderTokens};
use super::{Access, Caller, unauthenticated};
use crate::{Db, SessionProof};

const MAX_SESSIONS_PER_CALLER: i64 = 100;
/// Longer than the provider may take to answer.
const RENEWAL_LEASE_MS: i64 = 15 * SECOND_MS;
const RENEWAL_POLL: Duration = Duration::from_millis(100);
/// Enough to outlast the lease of a replica that died.
const MAX_RENEWAL_POLLS: usize = 200;

pub struct ConsoleSession {
    /// For the cookie.
    pub secret: Secret,
    pub caller: Arc<Caller>,
}

/// What the database knows a session by.
#[derive(Clone)]
struct SessionKeys {
    hash: String,
    /// Of the provider's tokens. It can't be computed from what is stored, so they open only with the cookie.
    label: String,
}

fn no_session() -> Error {
    unauthenticated("You are not signed in, or your session has ended")
}

impl Access {
    pub fn with_console_lifetime(self, seconds: u32) -> Self {
        Self { console_lifetime_seconds: seconds, ..self }
    }

    pub async fn start_session(&self, client: &str, client_secret: &Secret) -> Result<ConsoleSession> {
        let caller = self.sign_in(client, std::slice::from_ref(client_secret)).await?.caller;
        let credential = caller.credential.ok_or_else(|| Error::internal("A sign-in names no secret"))?;
        self.store_session(Secret::random(), caller, SessionProof::Secret(credential)).await
    }

    /// The issuer through which people can sign in, if there is one.
    pub fn sign_in_provider(&self) -> Option<&str> {
        self.code_flow().ok().map(|flow| flow.issuer())
    }

    /// Where to send the browser, and what it must bring back.
    pub async fn start_provider_sign_in(&self, redirect_uri: Url) -> Result<(Url, PendingSignIn)> {
        self.code_flow()?.start(redirect_uri).await
    }

    /// The caller is whoever the provider's access token would be on any other route.
    pub async fn finish_provider_sign_in(
        &self,
        pending: &PendingSignIn,
        state: &str,
        code: &Secret,
    ) -> Result<ConsoleSession> {
        let tokens = self.code_flow()?.finish(pending, state, code).await?;
        let caller = self.holder_of_tokens(&tokens).await.map_err(|error| {
            if error.kind() != ErrorKind::Unauthenticated {
                return error;
            }
            error.context("The provider's access token is refused").with_hint(
                "It must be a JWT that the API would accept. Check --oidc-scope and --oidc-audience",
            )
        })?;
        let secret = Secret::random();
        let sealed = self.db.key().seal(&self.session_keys(&secret).label, &tokens)?;
        self.store_session(secret, caller, SessionProof::Tokens(sealed)).await
    }

    /// Renews a provider's token that has expired, so the roles are never older than a token's.
    #[sandur_core::boxed]
    pub async fn session_caller(&self, secret: &Secret) -> Result<Arc<Caller>> {
        let keys = self.session_keys(secret);
        let mut has_renewed = false;
        for _ in 0..MAX_RENEWAL_POLLS {
            let sealed = match self.db.session_proof(&keys.hash, now_ms()).await?.ok_or_else(no_session)? {
                SessionProof::Secret(id) => return self.caller(&VerifiedCredential::Secret(id)).await,
                SessionProof::Tokens(sealed) => sealed,
            };
            let flow = self.code_flow().map_err(|_| no_session())?;
            let tokens: ProviderTokens =
                self.db.key().open(&keys.label, &sealed).map_err(|_| no_session())?;
            let refusal = match self.holder_of_tokens(&tokens).await {
                Err(refusal) if refusal.kind() == ErrorKind::Unauthenticated => refusal,
                outcome => return outcome,
            };
            let (Some(refresh_token), false) = (tokens.refresh, has_renewed) else {
                self.db.delete_session(&keys.hash).await?;
                return Err(refusal);
            };
            // One request renews, since a provider may end the session if a refresh token is used twice.
            let now = now_ms();
            if self.db.lease_session_tokens(&keys.hash, &sealed, now, now + RENEWAL_LEASE_MS).await? {
                // In a task of its own, so that the new tokens are stored even if the browser hangs up.
                tokio::spawn(renew(self.db.clone(), flow.clone(), keys.clone(), sealed, refresh_token))
                    .await??;
                has_renewed = true;
            } else {
                tokio::time::sleep(RENEWAL_POLL).await;
            }
        }
        Err(Error::unavailable("The session is still being renewed with its provider. Try again"))
    }

    pub async fn end_session(&self, secret: &Secret) -> Result<()> {
        self.db.delete_session(&self.session_keys(secret).hash).await
    }

    fn code_flow(&self) -> Result<&Arc<CodeFlow>> {
        let flow = self.oidc.as_ref().and_then(|oidc| oidc.code_flow.as_ref());
        flow.ok_or_else(|| Error::invalid("Signing in through a provider needs --oidc-client-id"))
    }

    async fn holder_of_tokens(&self, tokens: &ProviderTokens) -> Result<Arc<Caller>> {
        let identity = self.oidc.as_ref().ok_or_else(no_session)?.verify(tokens.access.expose()).await?;
        self.caller(&VerifiedCredential::Oidc(identity)).await
    }

    fn session_keys(&self, secret: &Secret) -> SessionKeys {
        SessionKeys {
            hash: hex::encode(self.db.key().derive("console session", secret.expose())),
            label: format!("console session {}", sha256_hex(secret.expose().as_bytes())),
        }
    }

    async fn store_session(
        &self,
        secret: Secret,
        caller: Arc<Caller>,
        proof: SessionProof,
    ) -> Result<ConsoleSession> {
        self.db.forget_oldest_sessions(&caller.id, MAX_SESSIONS_PER_CALLER - 1).await?;
        let hash = self.session_keys(&secret).hash;
        let expires_at = now_ms() + i64::from(self.console_lifetime_seconds) * SECOND_MS;
        self.db.insert_session(&hash, &caller.id, proof, expires_at).await?;
        Ok(ConsoleSession { secret, caller })
    }
}

/// Ends the lease that the caller holds. The session outlasts a provider that is away, but not its refusal.
async fn renew(
    db: Db,
    flow: Arc<CodeFlow>,
    keys: SessionKeys,
    sealed: String,
    refresh_token: Secret,
) -> Result<()> {
    match flow.refresh(&refresh_token).await {
        Ok(tokens) => {
            let renewed = db.key().seal(&keys.label, &tokens)?;
            db.set_session_tokens(&keys.hash, &renewed).await
        }
        Err(error) if error.is_transient() => {
            db.set_session_tokens(&keys.hash, &sealed).await.and(Err(error))
        }
        Err(error) => db.delete_session(&keys.hash).await.and(Err(error)),
    }
}
