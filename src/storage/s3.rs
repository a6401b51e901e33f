//! S3 and stores that speak its protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use serde::{Deserialize, Serialize};

use super::{ConnectionSettings, Store};
use crate::error::{Error, Result, ensure};
use crate::secret::Secret;

/// Without keys, the connection signs in as the server does: `AWS_*` variables, then the machine's role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct S3Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// True by default where there is an endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_style: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_key_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_access_key: Option<Secret>,
}

impl S3Settings {
    pub(super) fn without_secrets(&self) -> Self {
        Self { secret_access_key: None, ..self.clone() }
    }

    pub(super) fn keep_secrets_of(&mut self, stored: &Self) {
        if self.secret_access_key.is_none() && self.access_key_id == stored.access_key_id {
            self.secret_access_key.clone_from(&stored.secret_access_key);
        }
    }
}

pub(super) fn open(connection: &ConnectionSettings) -> Result<(Store, BTreeMap<String, String>)> {
    let settings = connection.s3.clone().unwrap_or_default();
    ensure!(
        settings.access_key_id.is_some() == settings.secret_access_key.is_some(),
        "`access-key-id` and `secret-access-key` go together"
    );
    let mut builder = match (&settings.access_key_id, &settings.secret_access_key) {
        (Some(id), Some(secret)) => {
            AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret.expose())
        }
        _ => AmazonS3Builder::from_env(),
    };
    let endpoint = settings.endpoint.or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    let region = settings.region.or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Region));
    let region = region.unwrap_or_else(|| "us-east-1".to_owned());
    let path_style = settings.path_style.unwrap_or(endpoint.is_some());
    let mut config = BTreeMap::from([
        ("client.region".to_owned(), region.clone()),
        ("s3.region".to_owned(), region.clone()),
        ("s3.path-style-access".to_owned(), path_style.to_string()),
    ]);
    let plain_http = endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(&endpoint);
        config.insert("s3.endpoint".to_owned(), endpoint);
    }
    let client = builder
        .with_bucket_name(connection.url.authority())
        .with_region(region)
        .with_client_options(connection.client_options().with_allow_http(plain_http))
        .with_retry(connection.retry_config())
        .build()
        .map_err(|error| Error::invalid(error.to_string()))?;
    Ok((Store::new(connection.url.clone(), Arc::new(client)), config))
}
