//! Client secrets in, signed and expiring tokens out.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::Caller;
use crate::clock::{SECOND_MS, now_ms};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::secret::Secret;
use crate::state::{Client, Db, Id};

const ADMIN: &str = "admin";

pub struct Access {
    db: Db,
    signing: EncodingKey,
    verifying: DecodingKey,
    token_lifetime_seconds: u32,
}

pub struct IssuedToken {
    pub token: Secret,
    pub lifetime_seconds: u32,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: Id,
    name: String,
    iat: i64,
    exp: i64,
}

impl Access {
    pub fn new(db: Db, token_lifetime_seconds: u32) -> Result<Self> {
        let key = db.key().derive("tokens", "");
        let signing = EncodingKey::from_secret(key.as_ref()).map_err(Error::internal)?;
        let verifying = DecodingKey::from_secret(key.as_ref()).map_err(Error::internal)?;
        Ok(Self { db, signing, verifying, token_lifetime_seconds })
    }

    /// Makes the client `admin` on the first start, and sets its secret if one is given.
    /// Returns a secret that had to be made up, which can't be shown again.
    pub async fn set_up_admin(&self, given: Option<&Secret>) -> Result<Option<Secret>> {
        let secret = given.cloned().unwrap_or_else(Secret::random);
        ensure!(!secret.expose().is_empty(), "SANDUR_ADMIN_SECRET is empty");
        let client =
            Client { id: Id::generate(), name: ADMIN.to_owned(), secret_hash: self.hash(ADMIN, &secret) };
        let made = self.db.insert_client(&client).await?;
        if !made && given.is_some() {
            self.db.set_client_secret(ADMIN, &client.secret_hash).await?;
        }
        Ok((made && given.is_none()).then_some(secret))
    }

    /// Keyed, so that the database alone doesn't allow guessing a secret that a person chose.
    fn hash(&self, client: &str, secret: &Secret) -> String {
        hex::encode(self.db.key().derive("client secret", &format!("{client}:{}", secret.expose())))
    }

    pub async fn sign_in(&self, client_id: &str, secret: &Secret) -> Result<IssuedToken> {
        let hash = self.hash(client_id, secret);
        let known = if client_id.contains('\0') { None } else { self.db.client_named(client_id).await? };
        let client = known
            .filter(|client| verify_slices_are_equal(client.secret_hash.as_bytes(), hash.as_bytes()).is_ok())
            .ok_or_else(|| Error::new(ErrorKind::Unauthenticated, "Unknown client or wrong secret"))?;
        let iat = now_ms() / SECOND_MS;
        let claims = Claims {
            sub: client.id,
            name: client.name,
            iat,
            exp: iat + i64::from(self.token_lifetime_seconds),
        };
        let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
            .map_err(Error::internal)?;
        Ok(IssuedToken { token: token.into(), lifetime_seconds: self.token_lifetime_seconds })
    }

    pub async fn authenticate(&self, token: &str) -> Result<Arc<Caller>> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        let claims =
            jsonwebtoken::decode::<Claims>(token, &self.verifying, &validation).map_err(|error| {
                let expired = matches!(error.kind(), jsonwebtoken::errors::ErrorKind::ExpiredSignature);
                Error::new(
                    ErrorKind::Unauthenticated,
                    if expired { "The token has expired" } else { "The token is not valid" },
                )
            })?;
        Ok(Arc::new(Caller::administrator(claims.claims.sub.to_string(), claims.claims.name)))
    }
}
