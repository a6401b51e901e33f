//! Tokens from OpenID Connect providers. A token only ever picks among the configured issuers:
//! no address, key or algorithm is taken from it.

mod code_flow;
mod entra;
mod keys;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind as JwtErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, Validation};
use keys::{KeySource, Provider};
use sandur_core::clock::SECOND_MS;
use sandur_core::error::{Error, Result, ensure};
use sandur_core::names::check_plain_name;
use sandur_core::secret::{Secret, sha256_hex};
use serde_json::{Map, Value};

pub use self::code_flow::PendingSignIn;
pub(super) use self::code_flow::{CodeFlow, ProviderTokens};
use super::holders::{key_of_subject, key_of_value};
use super::{Caller, expired, not_valid, unauthenticated};
use crate::Db;

const CLOCK_SKEW_SECONDS: u64 = 30;
/// Where providers say who a token is for, best first. Tokens of applications may have no `sub`.
const SUBJECT_CLAIMS: [&str; 5] = ["sub", "client_id", "azp", "appid", "cid"];
const MAX_SUBJECT_CHARS: usize = 256;
/// How often the log says of one caller that their token gives them less than they may expect.
const WARNING_INTERVAL: Duration = Duration::from_secs(600);
const MAX_WARNED: u64 = 10_000;

type Claims = Map<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct OidcSettings {
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
    pub algorithms: Vec<String>,
    /// Claims whose values name roles. A dot reaches into an object.
    pub roles_claims: Vec<String>,
    /// The value among those that makes an administrator.
    pub admin_role: Option<String>,
    /// Claims that name the caller for people, best first.
    pub name_claims: Vec<String>,
    /// Each of these three is `ISSUER=VALUE`, or the value alone if there is one issuer.
    pub jwks_urls: Vec<String>,
    pub ca_files: Vec<String>,
    pub token_files: Vec<String>,
    /// The client with which the console signs people in, in the same form.
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    pub scopes: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    id: String,
    name: String,
    is_admin: bool,
    /// Of the claims that give roles.
    values: Vec<String>,
    /// `iss` and `sub`.
    subject: Option<(String, String)>,
    /// Why values are missing.
    overage: Option<String>,
    expires_ms: Option<i64>,
}

pub(super) struct Oidc {
    providers: HashMap<String, Arc<Provider>>,
    pub code_flow: Option<Arc<CodeFlow>>,
    algorithms: Vec<Algorithm>,
    settings: OidcSettings,
    /// By the caller's id.
    warned: moka::sync::Cache<String, ()>,
}

impl Oidc {
    /// Contacts nobody, so that the server starts while a provider is down.
    pub fn new(settings: OidcSettings) -> Result<Self> {
        ensure!(
            !settings.audiences.is_empty(),
            "An OIDC issuer needs --oidc-audience, or tokens meant for any other service would work here"
        );
        ensure!(!settings.algorithms.is_empty(), "An OIDC issuer needs --oidc-algorithm");
        let algorithms = settings.algorithms.iter().map(|name| algorithm(name)).collect::<Result<_>>()?;
        let jwks_urls = by_issuer("--oidc-jwks-url", &settings.jwks_urls, &settings.issuers)?;
        let ca_files = by_issuer("--oidc-ca-file", &settings.ca_files, &settings.issuers)?;
        let token_files = by_issuer("--oidc-token-file", &settings.token_files, &settings.issuers)?;
        let client_ids = by_issuer("--oidc-client-id", settings.client_id.as_slice(), &settings.issuers)?;
        let mut providers = HashMap::new();
        let mut code_flow = None;
        for issuer in &settings.issuers {
            let source = KeySource {
                jwks_url: jwks_urls.get(issuer).cloned(),
                ca_file: ca_files.get(issuer).cloned(),
                token_file: token_files.get(issuer).cloned(),
            };
            let provider = Provider::new(issuer, source)?;
            if let Some(client_id) = client_ids.get(issuer) {
                provider.discoverable_issuer()?;
                code_flow = Some(Arc::new(CodeFlow::new(provider.clone(), client_id.clone(), &settings)));
            }
            providers.insert(issuer.clone(), provider);
        }
        let warned =
            moka::sync::Cache::builder().max_capacity(MAX_WARNED).time_to_live(WARNING_INTERVAL).build();
        Ok(Self { providers, code_flow, algorithms, settings, warned })
    }

    pub async fn verify(&self, token: &str) -> Result<Identity> {
        let unverified =
            jsonwebtoken::dangerous::insecure_decode::<Claims>(token).map_err(|_| not_valid())?;
        let issuer = unverified.claims.get("iss").and_then(Value::as_str).ok_or_else(not_valid)?;
        let provider = self.providers.get(issuer).ok_or_else(|| {
            unauthenticated(format!("The token's issuer, {}, is not a trusted one", shown(issuer)))
                .with_hint(entra::issuer_hint(issuer))
        })?;
        let algorithm = unverified.header.alg;
        if !self.algorithms.contains(&algorithm) {
            return Err(unauthenticated(format!("Tokens signed with {algorithm:?} are not accepted")));
        }
        let mut validation = Validation::new(algorithm);
        validation.leeway = CLOCK_SKEW_SECONDS;
        validation.validate_nbf = true;
        validation.set_required_spec_claims(&["exp", "aud"]);
        validation.set_audience(&self.settings.audiences);
        for key in provider.keys(unverified.header.kid.as_deref()).await? {
            let flaw = match jsonwebtoken::decode::<Claims>(token, &key, &validation) {
                Ok(verified) => return Ok(self.identity(issuer, &verified.claims)),
                Err(error) => error.into_kind(),
            };
            return Err(match flaw {
                JwtErrorKind::ExpiredSignature => expired(),
                JwtErrorKind::ImmatureSignature => unauthenticated("The token is not valid yet"),
                JwtErrorKind::InvalidAudience => {
                    let audience = unverified.claims.get("aud").unwrap_or(&Value::Null).to_string();
                    unauthenticated(format!(
                        "The token is meant for another audience than --oidc-audience: {audience:.MAX_SUBJECT_CHARS$}"
                    ))
                }
                JwtErrorKind::MissingRequiredClaim(claim) => {
                    unauthenticated(format!("The token has no `{claim}`"))
                }
                _ => continue,
            });
        }
        Err(not_valid())
    }

    fn identity(&self, issuer: &str, claims: &Claims) -> Identity {
        let mut values: Vec<_> =
            self.settings.roles_claims.iter().flat_map(|path| role_values(claims, path)).collect();
        values.sort_unstable();
        values.dedup();
        let subject = SUBJECT_CLAIMS.into_iter().find_map(|claim| {
            Some((claim, claims.get(claim)?.as_str().filter(|subject| !subject.is_empty())?))
        });
        // Tokens that name nobody are one caller only if they can do exactly the same.
        let (who, subject) = match subject {
            Some((claim, subject)) => (serde_json::json!([issuer, claim, subject]), subject),
            None => (serde_json::json!([issuer, values]), "(no subject)"),
        };
        let text = |path: &str| claim_at(claims, path)?.as_str().filter(|text| !text.is_empty());
        // People can change their names, so the subject stays in sight.
        let name = match self.settings.name_claims.iter().find_map(|path| text(path)) {
            Some(name) if name != subject => format!("{} ({})", shown(name), shown(subject)),
            _ => shown(subject),
        };
        let last_second =
            claims.get("exp").and_then(Value::as_f64).map(|exp| exp + CLOCK_SKEW_SECONDS as f64);
        Identity {
            id: format!("oidc:{}", sha256_hex(who.to_string().as_bytes())),
            name: format!("{name} at {issuer}"),
            is_admin: self.settings.admin_role.as_deref().is_some_and(|admin| values.contains(&admin)),
            values: values.into_iter().map(str::to_owned).collect(),
            subject: text("sub").map(|subject| (issuer.to_owned(), subject.to_owned())),
            overage: entra::overage(claims, &self.settings.roles_claims),
            expires_ms: last_second.map(|seconds| (seconds as i64).saturating_mul(SECOND_MS)),
        }
    }

    /// With the grants of the roles that the token names, and of those that list one of its values or its subject.
    pub async fn caller(&self, db: &Db, who: &Identity) -> Result<Caller> {
        let names = who.values.iter().filter(|value| check_plain_name("role", value).is_ok());
        let roles: Vec<_> = names.cloned().collect();
        let mut keys: Vec<_> = who.values.iter().map(|value| key_of_value(value)).collect();
        keys.extend(who.subject.iter().map(|(issuer, subject)| key_of_subject(issuer, subject)));
        let mut caller =
            Caller::of_oidc(db, who.id.clone(), who.name.clone(), who.is_admin, &roles, &keys).await?;
        caller.expires_ms = who.expires_ms;
        if caller.is_admin {
            return Ok(caller);
        }
        let has_grants = !caller.grants.is_empty();
        let cause = match &who.overage {
            Some(overage) if !has_grants => return Err(unauthenticated(overage)),
            Some(overage) => overage,
            None if has_grants => return Ok(caller),
            None => {
                "No role with a grant has one of the token's values as its name or in `claim-values`, or lists its subject"
            }
        };
        if self.warned.entry_by_ref(&who.id).or_insert(()).is_fresh() {
            let values = format!("{:.1000}", who.values.join(", "));
            tracing::warn!(caller = who.name, values, cause, "An OIDC token may lack roles");
        }
        Ok(caller)
    }
}

fn shown(claim: &str) -> String {
    format!("{claim:.MAX_SUBJECT_CHARS$}").escape_debug().to_string()
}

/// A setting must not reach an issuer that it wasn't meant for, so with several it names its own.
fn by_issuer(flag: &str, given: &[String], issuers: &[String]) -> Result<HashMap<String, String>> {
    let mut values = HashMap::new();
    for text in given {
        let named =
            issuers.iter().find_map(|issuer| Some((issuer, text.strip_prefix(issuer)?.strip_prefix('=')?)));
        let (issuer, value) = match (named, issuers) {
            (Some(named), _) => named,
            (None, [only]) => (only, text.as_str()),
            (None, _) => return Err(Error::invalid(format!("With several issuers, {flag} is ISSUER=VALUE"))),
        };
        ensure!(
            values.insert(issuer.clone(), value.to_owned()).is_none(),
            "{flag} is given twice for {issuer}"
        );
    }
    Ok(values)
}

fn algorithm(name: &str) -> Result<Algorithm> {
    let known = name.parse().ok().filter(|known: &Algorithm| known.family() != AlgorithmFamily::Hmac);
    known.ok_or_else(|| {
        Error::invalid(format!(
            "{name} is not an algorithm for OIDC tokens. Use RS256, RS384, RS512, PS256, PS384, PS512, ES256, \
             ES384 or EdDSA"
        ))
    })
}

fn role_values<'c>(claims: &'c Claims, path: &str) -> Vec<&'c str> {
    match claim_at(claims, path) {
        Some(Value::Array(values)) => values.iter().filter_map(Value::as_str).collect(),
        // Only scopes are lists by spaces: a group called `not admin` must not count as `admin`.
        Some(Value::String(scopes)) if matches!(path, "scope" | "scp") => scopes.split(' ').collect(),
        Some(Value::String(value)) => vec![value],
        _ => Vec::new(),
    }
}

/// A key may hold dots itself, as `https://example.com/roles` does.
fn claim_at<'c>(claims: &'c Claims, path: &str) -> Option<&'c Value> {
    claims.get(path).or_else(|| {
        path.match_indices('.')
            .find_map(|(dot, _)| claim_at(claims.get(&path[..dot])?.as_object()?, &path[dot + 1..]))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn roles_are_found_in_each_providers_shape() {
        let claims = json!({
            "realm_access": {"roles": ["a", 7, "b"]},
            "resource_access": {"sandur.prod": {"roles": ["c"]}},
            "https://example.com/roles": ["d"],
            "scope": "e f",
            "group": "not admin",
        });
        let values = |path| role_values(claims.as_object().unwrap(), path);
        assert_eq!(values("realm_access.roles"), ["a", "b"]);
        assert_eq!(values("resource_access.sandur.prod.roles"), ["c"]);
        assert_eq!(values("https://example.com/roles"), ["d"]);
        assert_eq!(values("scope"), ["e", "f"]);
        assert_eq!(values("group"), ["not admin"]);
        assert!(values("realm_access").is_empty() && values("absent.roles").is_empty());
    }

    #[test]
    fn settings_that_would_accept_forged_or_foreign_tokens_are_refused() {
        let refusal = |issuer: &str, audiences: &[&str], algorithm: &str| {
            let settings = OidcSettings {
                issuers: vec![issuer.to_owned()],
                audiences: audiences.iter().map(|&audience| audience.to_owned()).collect(),
                algorithms: vec![algorithm.to_owned()],
                ..OidcSettings::default()
            };
            Oidc::new(settings).err().unwrap().to_string()
        };
        assert!(refusal("https://id.example", &[], "RS256").contains("--oidc-audience"));
        assert!(refusal("https://id.example", &["sandur"], "HS256").contains("HS256"));
        assert!(refusal("https://id.example", &["sandur"], "none").contains("none"));
        assert!(refusal("http://id.example", &["sandur"], "RS256").contains("https"));
    }
}
