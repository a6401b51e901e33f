//! Client secrets in, signed and expiring session tokens out; and any bearer token in, a caller out.

use std::sync::Arc;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::cache::Proof;
use super::{Access, Caller, unauthenticated};
use crate::clock::{SECOND_MS, now_ms};
use crate::error::{Error, ErrorKind, Result};
use crate::names::check_plain_name;
use crate::secret::{Secret, SecretKey};
use crate::state::{Credential, Id};

/// Starts every long-lived token, so that secret scanners can find one.
pub(super) const TOKEN_PREFIX: &str = "sandur_";
/// The code of a failed sign-in whose client exists. For the audit log, and never for the caller.
pub const WRONG_SECRET: &str = "wrong-secret";
const MAX_TOKEN_BYTES: usize = 64 * 1024;

pub struct IssuedToken {
    pub token: Secret,
    /// None for a token that the caller has no need to refresh, or no way to.
    pub lifetime_seconds: Option<u32>,
    /// Whose it is.
    pub caller: Arc<Caller>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    /// The client's name, for people who look inside.
    sub: String,
    /// The secret that was signed in with. The token ends when that does.
    sid: Id,
    iat: i64,
    exp: i64,
}

/// Signs and checks session tokens.
pub(super) struct Sessions {
    signing: EncodingKey,
    verifying: DecodingKey,
    validation: Validation,
    lifetime_seconds: u32,
}

impl Sessions {
    pub fn new(key: &SecretKey, lifetime_seconds: u32) -> Result<Self> {
        let key = key.derive("tokens", "");
        let mut validation = Validation::new(Algorithm::HS256);
        validation.validate_exp = false;
        Ok(Self {
            signing: EncodingKey::from_secret(key.as_ref()).map_err(Error::internal)?,
            verifying: DecodingKey::from_secret(key.as_ref()).map_err(Error::internal)?,
            validation,
            lifetime_seconds,
        })
    }

    fn issue(&self, caller: Arc<Caller>, secret: Id) -> Result<IssuedToken> {
        let now = now_ms();
        // Rounded up, since clients count on the whole lifetime.
        let exp = (now + SECOND_MS - 1) / SECOND_MS + i64::from(self.lifetime_seconds);
        let claims = Claims { sub: caller.name.clone(), sid: secret, iat: now / SECOND_MS, exp };
        let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
            .map_err(Error::internal)?;
        Ok(IssuedToken { token: token.into(), lifetime_seconds: Some(self.lifetime_seconds), caller })
    }

    /// The secret that the token was issued for. None if it isn't one of ours.
    fn verify(&self, token: &str) -> Result<Option<Id>> {
        match jsonwebtoken::decode::<Claims>(token, &self.verifying, &self.validation) {
            Ok(token) if token.claims.exp <= now_ms() / SECOND_MS => Err(expired()),
            Ok(token) => Ok(Some(token.claims.sid)),
            Err(_) => Ok(None),
        }
    }
}

pub(super) fn expired() -> Error {
    unauthenticated("The token has expired")
}

pub(super) fn not_valid() -> Error {
    unauthenticated("The token is not valid")
}

impl Access {
    /// Keyed, so that the database alone doesn't allow guessing a secret that a person chose.
    pub(super) fn secret_hash(&self, client: &str, secret: &Secret) -> String {
        hex::encode(self.db.key().derive("client secret", &format!("{client}:{}", secret.expose())))
    }

    pub(super) fn token_hash(&self, token: &str) -> String {
        hex::encode(self.db.key().derive("long-lived token", token))
    }

    /// `spellings` are the ways in which the one secret that was sent can be read.
    pub async fn sign_in(&self, client: &str, spellings: &[Secret]) -> Result<IssuedToken> {
        let wrong = || unauthenticated("Unknown client or wrong secret");
        check_plain_name("client", client).map_err(|_| wrong())?;
        for secret in spellings {
            let found = self.db.credential_with_hash(&self.secret_hash(client, secret)).await?;
            if let Some(secret) = found.filter(|secret| !secret.has_expired()) {
                self.throttle.succeeded(client).await;
                return self.sessions.issue(self.caller(&Proof::Secret(secret.id)).await?, secret.id);
            }
        }
        let is_known = self.db.client_named(client).await?.is_some();
        let error = if self.throttle.failed(client, is_known).await {
            let message = "Unknown client or wrong secret, too many times. The right secret still works";
            Error::new(ErrorKind::TooManyRequests, message).into_denial()
        } else {
            wrong()
        };
        Err(if is_known { error.with_code(WRONG_SECRET) } else { error })
    }

    /// A fresh session token for one that is still valid. Any other valid token comes back as it is,
    /// so that an exchange never yields something that outlasts what was shown.
    pub async fn exchange(&self, token: &Secret) -> Result<IssuedToken> {
        let proof = self.proof(token.expose()).await?;
        let caller = self.caller(&proof).await?;
        match proof {
            Proof::Secret(secret) => self.sessions.issue(caller, secret),
            _ => Ok(IssuedToken { token: token.clone(), lifetime_seconds: None, caller }),
        }
    }

    pub async fn authenticate(&self, token: &str) -> Result<Arc<Caller>> {
        self.caller(&self.proof(token).await?).await
    }

    async fn proof(&self, token: &str) -> Result<Proof> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(unauthenticated(format!("A token can't be longer than {MAX_TOKEN_BYTES} bytes")));
        }
        if token.starts_with(TOKEN_PREFIX) {
            return Ok(Proof::Token(self.token_hash(token)));
        }
        match (self.sessions.verify(token)?, &self.oidc) {
            (Some(secret), _) => Ok(Proof::Secret(secret)),
            (None, Some(oidc)) => oidc.verify(token).await.map(Proof::Oidc),
            (None, None) => Err(not_valid()),
        }
    }

    pub(super) async fn caller(&self, proof: &Proof) -> Result<Arc<Caller>> {
        // Boxed, so that the rare load doesn't enlarge every request's future.
        let load = async { Box::pin(self.load_caller(proof)).await };
        self.callers.get(proof, load).await
    }

    async fn load_caller(&self, proof: &Proof) -> Result<Caller> {
        match proof {
            Proof::Secret(id) => self.holder_of(self.db.credential(*id).await?).await,
            Proof::Token(hash) => self.holder_of(self.db.credential_with_hash(hash).await?).await,
            Proof::AccessKey(id) => self.holder_of_key(id).await,
            Proof::Oidc(who) => {
                Caller::load(&self.db, who.id.clone(), who.name.clone(), who.is_admin, &who.roles).await
            }
        }
    }

    async fn holder_of(&self, credential: Option<Credential>) -> Result<Caller> {
        let revoked = || unauthenticated("The token is not valid, or has been revoked");
        let credential = credential.ok_or_else(revoked)?;
        if credential.has_expired() {
            return Err(expired());
        }
        Caller::of_client(&self.db, credential.client).await?.ok_or_else(revoked)
    }
}
