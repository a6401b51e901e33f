//! `Idempotency-Key`: what came of a request is stored with its effect, and given again to a repeat.

use std::sync::atomic::{AtomicBool, Ordering};

use sandur_core::clock::{HOUR_MS, now_ms};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::SecretKey;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::outcome::Outcome;
use super::sql::{On, sql};
use super::{Db, Tx};

/// How long clients are told that a key holds. It is kept an hour longer, for skewed clocks.
pub const RECEIPT_LIFETIME_HOURS: i64 = 24;

#[derive(Debug)]
pub struct Receipt {
    caller: String,
    key: String,
    /// A keyed hash of the request's method, URL and body.
    fingerprint: String,
    stored: AtomicBool,
}

#[derive(Serialize)]
pub(super) struct ReceiptRow {
    caller: String,
    idempotency_key: String,
    fingerprint: String,
    /// Sealed, since an outcome may hold a new secret.
    sealed_outcome: String,
    expires_at: i64,
}

pub(super) fn label(caller: &str, key: &str) -> String {
    format!("receipt {caller} {key}")
}

impl Receipt {
    pub fn new(caller: String, key: String, fingerprint: String) -> Self {
        Self { caller, key, fingerprint, stored: AtomicBool::new(false) }
    }

    /// The same for a request and its repeats, and for no other.
    pub fn request(&self) -> String {
        format!("{} {}", self.label(), self.fingerprint)
    }

    fn label(&self) -> String {
        label(&self.caller, &self.key)
    }

    pub(super) fn row(
        &self,
        key: &SecretKey,
        outcome: Result<&impl Serialize, &Error>,
    ) -> Result<ReceiptRow> {
        Ok(ReceiptRow {
            caller: self.caller.clone(),
            idempotency_key: self.key.clone(),
            fingerprint: key.stored_hash(self.fingerprint.clone()),
            sealed_outcome: key.seal(&self.label(), &Outcome(outcome))?,
            expires_at: now_ms() + (RECEIPT_LIFETIME_HOURS + 1) * HOUR_MS,
        })
    }

    /// Call it once its row has been committed together with the request's effect.
    pub(super) fn mark_stored(&self) {
        self.stored.store(true, Ordering::Relaxed);
    }

    /// False if the key has an outcome already.
    async fn insert(
        &self,
        on: impl Into<On<'_>>,
        key: &SecretKey,
        outcome: Result<&(impl Serialize + Sync), &Error>,
    ) -> Result<bool> {
        let row = self.row(key, outcome)?;
        let inserted =
            sql("INSERT INTO receipts (caller, idempotency_key, fingerprint, sealed_outcome, expires_at) \
                            VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING")
            .bind(row.caller)
            .bind(row.idempotency_key)
            .bind(row.fingerprint)
            .bind(row.sealed_outcome)
            .bind(row.expires_at);
        Ok(inserted.run(on).await? == 1)
    }
}

impl Tx {
    /// Commits, together with `outcome` under the request's key if it has one, and hands `outcome` back.
    /// It must be what the work given to [`Db::once`] returns.
    pub async fn commit_with<T: Serialize + Sync>(
        mut self,
        receipt: Option<&Receipt>,
        outcome: T,
    ) -> Result<T> {
        if let Some(receipt) = receipt {
            let key = self.key.clone();
            if !receipt.insert(self.connection(), &key, Ok(&outcome)).await? {
                return Err(Error::unavailable("Another request with this Idempotency-Key came first"));
            }
        }
        self.commit().await?;
        receipt.inspect(|receipt| receipt.mark_stored());
        Ok(outcome)
    }
}

impl Db {
    /// Runs `work`, which ends in [`Tx::commit_with`], unless the request's key has an outcome already.
    pub async fn once<T>(&self, receipt: Option<&Receipt>, work: impl Future<Output = Result<T>>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Sync,
    {
        let Some(receipt) = receipt else { return work.await };
        if let Some(earlier) = self.outcome(receipt).await? {
            return earlier;
        }
        let outcome = work.await;
        if receipt.stored.load(Ordering::Relaxed) {
            return outcome;
        }
        let is_final = !outcome.as_ref().is_err_and(Error::is_transient);
        if is_final && receipt.insert(&self.writers, &self.key, outcome.as_ref()).await? {
            return outcome;
        }
        // A twin of this request may have won, or our own commit may have landed unconfirmed.
        match self.outcome(receipt).await {
            Ok(Some(stored)) => stored,
            Err(error) if is_final => Err(error),
            _ => outcome,
        }
    }

    async fn outcome<T: DeserializeOwned>(&self, receipt: &Receipt) -> Result<Option<Result<T>>> {
        sql("SELECT fingerprint, sealed_outcome FROM receipts WHERE caller = $1 AND idempotency_key = $2")
            .bind(receipt.caller.as_str())
            .bind(receipt.key.as_str())
            .optional(&self.readers, |row| {
                if row.get::<String>("fingerprint")? != self.key.stored_hash(receipt.fingerprint.clone()) {
                    let message = "This Idempotency-Key was already used for a different request";
                    return Ok(Err(Error::new(ErrorKind::Unprocessable, message)));
                }
                let sealed: String = row.get("sealed_outcome")?;
                self.key.open(&receipt.label(), &sealed).map(|outcome: Outcome<T, Error>| outcome.0)
            })
            .await
    }

    pub async fn forget_expired_receipts(&self, now_ms: i64) -> Result<()> {
        sql("DELETE FROM receipts WHERE expires_at < $1").bind(now_ms).run(&self.writers).await.map(drop)
    }
}
