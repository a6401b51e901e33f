//! S3 and stores that speak its protocol.

mod batch_delete;
mod encryption;
mod enforcement;
mod service_signer;
mod settings;
mod signer;
mod sts;
mod trailer;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider,
};
use object_store::{CredentialProvider, ObjectStore};
use sandur_core::error::{Error, Result, ensure};
use tokio::sync::OnceCell;

pub(crate) use self::encryption::Encryption;
pub(crate) use self::enforcement::Enforcement;
pub use self::service_signer::{Sigv4Settings, Sigv4Signer};
pub use self::settings::S3Settings;
pub use self::signer::{SignRequest, SignedRequest};
use super::endpoint::Endpoint;
use super::environment::Environment;
use super::transport::Transport;
use super::{EngineConfig, Location};

const DEFAULT_REGION: &str = "us-east-1";

pub(super) struct S3 {
    /// With whatever the environment adds.
    settings: S3Settings,
    service: Service,
    client: AmazonS3,
    transport: Transport,
    /// Probed before the first write is signed without STS.
    pub(crate) enforcement: OnceCell<Enforcement>,
    /// Known from the first session that its STS gives.
    is_minio: AtomicBool,
}

/// Where requests go.
#[derive(PartialEq)]
struct Service {
    endpoint: Endpoint,
    region: String,
    path_style: bool,
}

impl Service {
    fn new(settings: &S3Settings, bucket: &str) -> Result<Self> {
        let region = settings.region.clone().unwrap_or_else(|| DEFAULT_REGION.to_owned());
        let endpoint = settings.endpoint.clone().map_or_else(|| amazon_endpoint("s3", &region), Ok)?;
        // No wildcard certificate covers a host name made from a bucket with dots.
        let path_style = settings.path_style.unwrap_or(settings.endpoint.is_some() || bucket.contains('.'));
        ensure!(
            path_style || (endpoint.url().domain().is_some() && endpoint.url().path() == "/"),
            "With `path-style` off, the endpoint must be a host name without a path, not {endpoint}"
        );
        Ok(Self { endpoint, region, path_style })
    }

    fn client(&self, builder: AmazonS3Builder, bucket: &str, transport: &Transport) -> Result<AmazonS3> {
        let endpoint = match self.path_style {
            true => self.endpoint.to_string(),
            false => virtual_host(&self.endpoint, bucket),
        };
        builder
            .with_bucket_name(bucket)
            .with_region(&self.region)
            .with_config(Key::S3Endpoint, endpoint)
            .with_virtual_hosted_style_request(!self.path_style)
            .with_client_options(transport.options())
            .with_retry(transport.retry_config())
            .with_http_connector(transport.clone())
            .build()
            .map_err(|error| Error::invalid(error.to_string()))
    }

    fn is_amazon(&self) -> bool {
        let host = self.endpoint.url().host_str().unwrap_or_default();
        host.ends_with(".amazonaws.com") || host.ends_with(".amazonaws.com.cn")
    }
}

fn amazon_endpoint(service: &str, region: &str) -> Result<Endpoint> {
    let china = if region.starts_with("cn-") { ".cn" } else { "" };
    Endpoint::parse(&format!("https://{service}.{region}.amazonaws.com{china}"))
}

/// The endpoint with the bucket in its host name.
fn virtual_host(endpoint: &Endpoint, bucket: &str) -> String {
    format!("{}://{bucket}.{}", endpoint.url().scheme(), endpoint.authority())
}

impl S3 {
    pub fn open(
        url: &Location,
        given: S3Settings,
        timeout: Duration,
        environment: &Environment,
    ) -> Result<Self> {
        // A connection with keys of its own works the same on every machine.
        let environment = if given.access_key_id.is_some() { &Environment::default() } else { environment };
        let settings = given.completed_by(environment)?;
        let bucket = url.authority();
        let service = Service::new(&settings, bucket)?;
        let plain_http = settings.endpoint.iter().chain(&settings.sts_endpoint).any(Endpoint::is_plain_http);
        let transport = Transport::new(timeout, plain_http);
        let mut builder = signed_in(&settings, environment);
        if let Some(encryption) = Encryption::of(&settings) {
            builder = encryption.configure(builder)?;
        }
        let client = service.client(builder, bucket, &transport)?;
        Ok(Self {
            settings,
            service,
            client,
            transport,
            enforcement: OnceCell::new(),
            is_minio: AtomicBool::new(false),
        })
    }

    pub fn client(&self) -> Arc<dyn ObjectStore> {
        Arc::new(self.client.clone())
    }

    /// A client for the same service that signs in otherwise.
    pub fn client_as(
        &self,
        url: &Location,
        credentials: AwsCredentialProvider,
    ) -> Result<Arc<dyn ObjectStore>> {
        let builder = AmazonS3Builder::new().with_credentials(credentials);
        Ok(Arc::new(self.service.client(builder, url.authority(), &self.transport)?))
    }

    pub fn engine_config(&self) -> EngineConfig {
        let Service { endpoint, region, path_style } = &self.service;
        let mut config = EngineConfig::from([
            ("client.region".to_owned(), region.clone()),
            ("s3.region".to_owned(), region.clone()),
            ("s3.path-style-access".to_owned(), path_style.to_string()),
        ]);
        // For path style DuckDB turns TLS off, unless it is given an `https://` endpoint.
        if self.settings.endpoint.is_some() || *path_style {
            // ClickHouse appends the bucket to this as it is.
            config.insert("s3.endpoint".to_owned(), format!("{endpoint}/"));
        }
        if self.settings.endpoint.is_some() && !path_style {
            config.insert("s3.force-virtual-addressing".to_owned(), "true".to_owned());
        }
        config
    }

    pub fn encryption(&self) -> Option<Encryption> {
        Encryption::of(&self.settings)
    }

    pub fn signs_in_like(&self, other: &Self) -> bool {
        let identity = |s3: &Self| S3Settings {
            region: None,
            path_style: None,
            encryption: None,
            kms_key_id: None,
            ..s3.settings.clone()
        };
        self.service == other.service && identity(self) == identity(other)
    }

    async fn own_credential(&self) -> Result<Arc<AwsCredential>> {
        let credential = self.client.credentials().get_credential().await;
        credential.map_err(|error| Error::unavailable(format!("Cannot sign in to S3: {error}")))
    }
}

/// A builder that signs in with keys, or else by web identity, a container's role or the machine's role.
fn signed_in(settings: &S3Settings, environment: &Environment) -> AmazonS3Builder {
    let mut builder = environment
        .config("AWS_")
        .filter(|(key, _)| !matches!(key, Key::Token | Key::S3Express))
        .filter(|(key, _)| settings.encryption.is_none() || !key.as_ref().ends_with("kms_key_id"))
        .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));
    if let (Some(id), Some(secret)) = (&settings.access_key_id, &settings.secret_access_key) {
        builder = builder.with_access_key_id(id).with_secret_access_key(secret.expose());
        return settings
            .session_token
            .iter()
            .fold(builder, |builder, token| builder.with_token(token.expose()));
    }
    if let Some(endpoint) = environment.first(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"]) {
        builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let has_role = (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile));
    if !has_role && environment.is_true("AWS_EC2_METADATA_DISABLED") {
        return builder.with_credentials(Arc::new(NoCredentials));
    }
    builder
}

#[derive(Debug)]
struct NoCredentials;

#[async_trait]
impl CredentialProvider for NoCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let error = Error::unavailable(
            "There are no S3 credentials. Give the connection keys, or set AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY",
        );
        Err(crate::error::to_store_error(error))
    }
}

#[cfg(test)]
mod tests {
    use object_store::signer::Signer;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn the_bucket_goes_in_the_host_or_in_the_path() {
        for (bucket, endpoint, path_style, expected) in [
            ("b", None, None, "https://b.s3.eu-west-1.amazonaws.com/f?"),
            ("b.c", None, None, "https://s3.eu-west-1.amazonaws.com/b.c/f?"),
            ("b", Some("http://store.test:9000/"), None, "http://store.test:9000/b/f?"),
            ("b", Some("http://store.test:9000/"), Some(false), "http://b.store.test:9000/f?"),
        ] {
            let location = Location::parse(&format!("s3://{bucket}")).unwrap();
            let settings = json!({
                "endpoint": endpoint, "path-style": path_style, "region": "eu-west-1",
                "access-key-id": "id", "secret-access-key": "s",
            });
            let settings = serde_json::from_value(settings).unwrap();
            let s3 = S3::open(&location, settings, Duration::from_secs(30), &Environment::default()).unwrap();
            // Presigning shows the address without sending anything.
            let url = s3.client.signed_url(http::Method::GET, &"f".into(), Default::default()).await.unwrap();
            assert!(url.as_str().starts_with(expected), "{url}");
        }
    }
}
