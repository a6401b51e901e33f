//! The sessions of browsers. Each is found by a keyed hash of its cookie, which isn't stored.

use sandur_core::error::{Error, Result};

use super::sql::{Row, sql};
use super::{Db, Id};

/// What a session was started with.
pub(crate) enum SessionProof {
    /// A client's secret. The session is deleted with it.
    Secret(Id),
    /// An identity provider's tokens, encrypted.
    Tokens(String),
}

fn proof(row: &Row) -> Result<SessionProof> {
    match (row.optional_id("credential_id")?, row.get::<Option<String>>("tokens")?) {
        (Some(id), _) => Ok(SessionProof::Secret(id)),
        (None, Some(tokens)) => Ok(SessionProof::Tokens(tokens)),
        (None, None) => Err(Error::internal("A stored session is damaged")),
    }
}

impl Db {
    pub(crate) async fn insert_session(
        &self,
        hash: &str,
        caller: &str,
        proof: SessionProof,
        expires_at: i64,
    ) -> Result<()> {
        let (credential, tokens) = match proof {
            SessionProof::Secret(id) => (Some(id), None),
            SessionProof::Tokens(tokens) => (None, Some(tokens)),
        };
        sql("INSERT INTO console_sessions (hash, caller, credential_id, tokens, expires_at) \
             VALUES ($1, $2, $3, $4, $5)")
        .bind(hash)
        .bind(caller)
        .optional_id(credential)
        .bind(tokens)
        .bind(expires_at)
        .run(&self.writers)
        .await
        .map(drop)
    }

    pub(crate) async fn session_proof(&self, hash: &str, now_ms: i64) -> Result<Option<SessionProof>> {
        sql("SELECT credential_id, tokens FROM console_sessions WHERE hash = $1 AND expires_at > $2")
            .bind(hash)
            .bind(now_ms)
            .optional(&self.readers, proof)
            .await
    }

    /// False if the session no longer has these `tokens`, or another request is renewing them.
    pub(crate) async fn lease_session_tokens(
        &self,
        hash: &str,
        tokens: &str,
        now_ms: i64,
        until_ms: i64,
    ) -> Result<bool> {
        let leased = sql("UPDATE console_sessions SET renewing_until = $4 \
             WHERE hash = $1 AND tokens = $2 AND renewing_until < $3");
        Ok(leased.bind(hash).bind(tokens).bind(now_ms).bind(until_ms).run(&self.writers).await? == 1)
    }

    /// Also ends the lease.
    pub(crate) async fn set_session_tokens(&self, hash: &str, tokens: &str) -> Result<()> {
        let update = sql("UPDATE console_sessions SET tokens = $2, renewing_until = 0 WHERE hash = $1");
        update.bind(hash).bind(tokens).run(&self.writers).await.map(drop)
    }

    pub(crate) async fn delete_session(&self, hash: &str) -> Result<()> {
        sql("DELETE FROM console_sessions WHERE hash = $1").bind(hash).run(&self.writers).await.map(drop)
    }

    /// Keeps the `kept` sessions of this caller that end last.
    pub(crate) async fn forget_oldest_sessions(&self, caller: &str, kept: i64) -> Result<()> {
        sql("DELETE FROM console_sessions WHERE caller = $1 AND hash NOT IN \
             (SELECT hash FROM console_sessions WHERE caller = $1 ORDER BY expires_at DESC LIMIT $2)")
        .bind(caller)
        .bind(kept)
        .run(&self.writers)
        .await
        .map(drop)
    }

    pub async fn forget_expired_sessions(&self, now_ms: i64) -> Result<()> {
        let delete = sql("DELETE FROM console_sessions WHERE expires_at < $1");
        delete.bind(now_ms).run(&self.writers).await.map(drop)
    }
}
