//! A connection: a folder or bucket, and how to reach it. A location is usable only under one.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use object_store::{ClientOptions, RetryConfig};
use serde::{Deserialize, Serialize};

use super::s3::S3Settings;
use super::{Location, Scheme, Store};
use crate::error::{Error, Result, ensure};

const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const MAX_TIMEOUT_SECONDS: u64 = 3600;

/// What an administrator says about a connection. This is also its stored form, which is encrypted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ConnectionSettings {
    pub name: String,
    pub url: Location,
    #[serde(default)]
    pub read_only: bool,
    /// Where files generated for this connection's tables go, instead of the warehouse.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub translation_location: Option<Location>,
    #[serde(default = "default_timeout_seconds")]
    pub timeout_seconds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Settings>,
}

fn default_timeout_seconds() -> u64 {
    DEFAULT_TIMEOUT_SECONDS
}

impl ConnectionSettings {
    /// A connection that signs in as the server does, from the environment.
    pub fn ambient(name: String, url: Location, read_only: bool) -> Self {
        Self {
            name,
            url,
            read_only,
            translation_location: None,
            timeout_seconds: DEFAULT_TIMEOUT_SECONDS,
            s3: None,
        }
    }

    pub fn without_secrets(&self) -> Self {
        Self { s3: self.s3.as_ref().map(S3Settings::without_secrets), ..self.clone() }
    }

    /// Fills in the secrets that an edit left out.
    pub fn keep_secrets_of(&mut self, stored: &Self) {
        if let (Some(edited), Some(stored)) = (&mut self.s3, &stored.s3) {
            edited.keep_secrets_of(stored);
        }
    }

    pub(super) fn client_options(&self) -> ClientOptions {
        ClientOptions::new()
            .with_timeout(self.timeout())
            .with_connect_timeout(self.timeout().min(Duration::from_secs(5)))
    }

    pub(super) fn retry_config(&self) -> RetryConfig {
        RetryConfig { max_retries: 4, retry_timeout: self.timeout(), ..RetryConfig::default() }
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds)
    }
}

/// An opened connection. Opening does no I/O.
#[derive(Debug)]
pub struct Connection {
    pub settings: ConnectionSettings,
    store: Store,
    engine_config: BTreeMap<String, String>,
}

impl Connection {
    pub fn open(settings: ConnectionSettings) -> Result<Self> {
        ensure!(
            (1..=MAX_TIMEOUT_SECONDS).contains(&settings.timeout_seconds),
            "`timeout-seconds` must be between 1 and {MAX_TIMEOUT_SECONDS}"
        );
        let url = &settings.url;
        ensure!(
            settings.s3.is_none() || url.scheme() == Scheme::S3,
            "`s3` settings need an s3:// url, not {url}"
        );
        let (store, engine_config) = match url.scheme() {
            Scheme::File => (Store::local(url)?, BTreeMap::new()),
            Scheme::S3 => super::s3::open(&settings)?,
            Scheme::Azure | Scheme::Gcs => {
                return Err(Error::invalid(format!("{url} is in an unsupported store")));
            }
        };
        let store = if settings.read_only { store.read_only() } else { store };
        Ok(Self { settings, store, engine_config })
    }

    pub fn url(&self) -> &Location {
        &self.settings.url
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What an engine must know to find the store, such as its endpoint and region. Holds no secret.
    pub fn engine_config(&self) -> &BTreeMap<String, String> {
        &self.engine_config
    }

    /// Shows that the store answers and lets us in, without writing to it.
    pub async fn test(&self) -> Result<()> {
        let url = self.url();
        if let Some(path) = url.local_path() {
            ensure!(path.is_dir(), "The folder {} does not exist", path.display());
            return Ok(());
        }
        let failure = match tokio::time::timeout(self.settings.timeout(), self.store.list(url).next()).await {
            Ok(None | Some(Ok(_))) => return Ok(()),
            Ok(Some(Err(error))) => error.to_string(),
            Err(_) => format!("no answer within {} s", self.settings.timeout_seconds),
        };
        Err(Error::invalid(format!("Cannot reach {url}: {failure}")))
    }
}
