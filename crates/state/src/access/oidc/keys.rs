//! Requests to a provider. Its signing keys are at a configured address or discovered from the issuer's, cached, and
//! fetched again as they rotate.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use oauth2::{HttpRequest, HttpResponse};
use sandur_core::error::{Error, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OwnedMutexGuard};
use url::{Host, Url};

/// Older keys are still used while newer ones are fetched.
const REFRESH_AFTER: Duration = Duration::from_secs(5 * 60);
/// How long keys outlast a provider that can't be reached.
const DISCARD_AFTER: Duration = Duration::from_secs(60 * 60);
/// Anyone can send a token with an unknown key id, and must not make us flood the provider.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;

/// How to get a provider's keys, where discovery over the public web doesn't.
pub(super) struct KeySource {
    pub jwks_url: Option<String>,
    /// The certificates to trust, in place of the system's.
    pub ca_file: Option<String>,
    /// Holds a bearer token to ask with, as Kubernetes' API server demands.
    pub token_file: Option<String>,
}

pub(super) struct Provider {
    issuer: String,
    source: KeySource,
    /// The key set's address, or else the issuer's.
    configured: Url,
    http: reqwest::Client,
    keys: RwLock<Option<KeySet>>,
    /// When the last fetch ended. Held during one.
    last_fetch: Arc<Mutex<Option<Instant>>>,
}

struct KeySet {
    by_id: Vec<(Option<String>, DecodingKey)>,
    fetched: Instant,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
    authorization_endpoint: Option<String>,
    token_endpoint: Option<String>,
}

/// Where people sign in, and where their tokens are fetched.
#[derive(Clone)]
pub(super) struct Endpoints {
    pub authorization: Url,
    pub token: Url,
}

#[derive(Deserialize)]
struct PublishedKeys {
    keys: Vec<serde_json::Value>,
}

impl Provider {
    pub fn new(issuer: &str, source: KeySource) -> Result<Arc<Self>> {
        let address = source.jwks_url.as_deref().unwrap_or(issuer);
        let what = if source.jwks_url.is_some() { "--oidc-jwks-url" } else { "The OIDC issuer" };
        let configured = Url::parse(address)
            .map_err(|error| Error::invalid(format!("{what} {address} is not a URL: {error}")))?;
        ensure!(is_secure(&configured, true), "{what} {address} must use https, unless it is on loopback");
        let mut http =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if is_loopback(&configured) {
            http = http.no_proxy();
        }
        if let Some(file) = &source.ca_file {
            http = http.tls_certs_only(certificates(file)?);
        }
        if let Some(file) = &source.token_file {
            std::fs::File::open(file).map_err(unreadable("--oidc-token-file", file))?;
        }
        Ok(Arc::new(Self {
            issuer: issuer.to_owned(),
            source,
            configured,
            http: http.build().map_err(Error::internal)?,
            keys: RwLock::default(),
            last_fetch: Arc::default(),
        }))
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// With `--oidc-jwks-url`, an issuer needn't be an address at which it can be discovered.
    pub fn discoverable_issuer(&self) -> Result<Url> {
        Url::parse(&self.issuer).ok().filter(|url| is_secure(url, true)).ok_or_else(|| {
            Error::invalid(format!("With --oidc-client-id, the issuer {} must be an https URL", self.issuer))
        })
    }

    pub async fn endpoints(&self) -> Result<Endpoints> {
        let allow_loopback = is_loopback(&self.discoverable_issuer()?);
        let discovery = self.discovery().await?;
        let checked = |name: &str, address: Option<String>| {
            let url = address.and_then(|address| Url::parse(&address).ok());
            url.filter(|url| is_secure(url, allow_loopback))
                .ok_or_else(|| Error::invalid(format!("The provider's `{name}` is not an https URL")))
        };
        Ok(Endpoints {
            authorization: checked("authorization_endpoint", discovery.authorization_endpoint)?,
            token: checked("token_endpoint", discovery.token_endpoint)?,
        })
    }

    /// A request to the token endpoint. A refusal is an answer, but the provider's own failure is an error.
    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let request = reqwest::Request::try_from(request).map_err(failed)?;
        let answer = self.http.execute(request).await.map_err(failed)?;
        let status = answer.status();
        ensure!(!status.is_server_error() && status.as_u16() != 429, "The token endpoint answered {status}");
        let mut response = HttpResponse::new(limited_body(answer).await?);
        *response.status_mut() = status;
        Ok(response)
    }

    /// The keys with this id, or all of them for a token that names none.
    pub async fn keys(self: &Arc<Self>, id: Option<&str>) -> Result<Vec<DecodingKey>> {
        if let Some((keys, age)) = self.cached(id).filter(|(keys, _)| !keys.is_empty()) {
            if age > REFRESH_AFTER
                && let Ok(turn) = self.last_fetch.clone().try_lock_owned()
            {
                tokio::spawn(self.clone().refresh(turn));
            }
            return Ok(keys);
        }
        // In a task of its own, so that a caller who hangs up doesn't waste the turn.
        tokio::spawn(self.clone().refresh(self.last_fetch.clone().lock_owned().await)).await?;
        self.cached(id).map(|(keys, _)| keys).ok_or_else(|| {
            Error::unavailable(format!(
                "Cannot get the signing keys of {}; the server's log says why",
                self.issuer
            ))
        })
    }

    fn cached(&self, id: Option<&str>) -> Option<(Vec<DecodingKey>, Duration)> {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let set = keys.as_ref().filter(|set| set.fetched.elapsed() < DISCARD_AFTER)?;
        let matching = set.by_id.iter().filter(|(known, _)| id.is_none() || known.as_deref() == id);
        Some((matching.map(|(_, key)| key.clone()).collect(), set.fetched.elapsed()))
    }

    async fn refresh(self: Arc<Self>, mut last_fetch: OwnedMutexGuard<Option<Instant>>) {
        if last_fetch.is_some_and(|ended| ended.elapsed() < MIN_FETCH_INTERVAL) {
            return;
        }
        match self.fetch().await {
            Ok(set) => *self.keys.write().unwrap_or_else(PoisonError::into_inner) = Some(set),
            Err(error) => {
                tracing::warn!(issuer = self.issuer, %error, "Cannot get an OIDC provider's signing keys")
            }
        }
        *last_fetch = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<KeySet> {
        let published: PublishedKeys = self.document(&self.keys_address().await?).await?;
        Ok(KeySet {
            by_id: published.keys.into_iter().filter_map(signing_key).collect(),
            fetched: Instant::now(),
        })
    }

    async fn keys_address(&self) -> Result<String> {
        if let Some(address) = &self.source.jwks_url {
            return Ok(address.clone());
        }
        let discovery = self.discovery().await?;
        ensure!(
            Url::parse(&discovery.jwks_uri).is_ok_and(|url| is_secure(&url, is_loopback(&self.configured))),
            "The provider's keys are at {:?}, which is not an https URL",
            discovery.jwks_uri
        );
        Ok(discovery.jwks_uri)
    }

    async fn discovery(&self) -> Result<Discovery> {
        let address = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let discovery: Discovery = self.document(&address).await?;
        ensure!(discovery.issuer == self.issuer, "The provider calls itself {:?}", discovery.issuer);
        Ok(discovery)
    }

    async fn document<T: DeserializeOwned>(&self, address: &str) -> Result<T> {
        let mut request = self.http.get(address);
        // The token goes only where the operator said, and is read each time, since Kubernetes replaces it.
        if let Some(file) = &self.source.token_file
            && Url::parse(address).is_ok_and(|url| url.origin() == self.configured.origin())
        {
            let token = tokio::fs::read_to_string(file).await;
            request = request.bearer_auth(token.map_err(unreadable("--oidc-token-file", file))?.trim());
        }
        let answer = request.send().await.map_err(failed)?;
        ensure!(
            !matches!(answer.status().as_u16(), 401 | 403),
            "{address:?} answered {}. If it takes a token, set --oidc-jwks-url and --oidc-token-file",
            answer.status()
        );
        ensure!(answer.status().is_success(), "{address:?} answered {}", answer.status());
        serde_json::from_slice(&limited_body(answer).await?)
            .map_err(|error| Error::invalid(format!("{address:?} is malformed: {error}")))
    }
}

fn failed(error: reqwest::Error) -> Error {
    Error::unavailable(format!("{error:?}"))
}

async fn limited_body(mut answer: reqwest::Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() <= MAX_DOCUMENT_BYTES,
            "{:?} is larger than {MAX_DOCUMENT_BYTES} bytes",
            answer.url().as_str()
        );
    }
    Ok(body)
}

fn unreadable(flag: &str, file: &str) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::invalid(format!("Cannot read {flag} {file}: {error}"))
}

fn certificates(file: &str) -> Result<Vec<reqwest::Certificate>> {
    let pem = std::fs::read(file).map_err(unreadable("--oidc-ca-file", file))?;
    let certificates = reqwest::Certificate::from_pem_bundle(&pem).unwrap_or_default();
    ensure!(!certificates.is_empty(), "--oidc-ca-file {file} holds no certificate in PEM");
    Ok(certificates)
}

/// Providers also publish keys for encryption, and of kinds that we don't know.
fn signing_key(published: serde_json::Value) -> Option<(Option<String>, DecodingKey)> {
    let jwk: Jwk = serde_json::from_value(published).ok()?;
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
    (signs && key.family() != AlgorithmFamily::Hmac).then_some((jwk.common.key_id, key))
}

fn is_secure(url: &Url, allow_loopback: bool) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && allow_loopback && is_loopback(url))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
