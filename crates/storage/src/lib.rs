//! All object storage: the checked [`Location`] type, stores that reach only what they were given, and
//! credentials that let an engine reach one table's folders.

mod azure;
pub mod cache;
mod connection;
mod credential;
mod endpoint;
mod environment;
mod error;
mod gcs;
mod hash;
mod local;
mod location;
mod other_writers;
mod s3;
mod scope;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod transport;
mod vended;

pub use connection::Connection;
pub use credential::Credential;
pub use endpoint::Endpoint;
pub use error::{failed, to_store_error};
pub use hash::path_hash;
pub use local::refuse_links_below;
pub use location::{Location, Scheme};
pub use other_writers::{OTHER_WRITERS, OtherWriters, UnconditionalCommit};
pub use s3::{SignRequest, SignedRequest, Sigv4Settings, Sigv4Signer};
pub use scope::Scope;
pub use settings::{ConnectionSettings, GenerateIn};
pub use store::{FileInfo, Listing, LocalFiles, Store, Upload};
pub use transport::listing::escape_names;
pub use vended::{VendedCredential, Vendor};

/// Settings for an engine's file reader, under Iceberg's property names.
pub type EngineConfig = std::collections::BTreeMap<String, String>;
