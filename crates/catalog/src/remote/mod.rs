//! The client for other Iceberg REST catalogs. Their addresses are checked, and their answers are untrusted.

mod address;
mod answers;
mod catalog;
mod listing;
mod oauth;
mod session;
mod settings;
mod transport;
mod vending;

pub use address::Outbound;
pub use answers::NOT_ICEBERG;
pub use catalog::{RemoteCatalog, RemoteMetadata, ordinary_budget};
pub use listing::{Listing, RemotePage};
pub use settings::{CatalogSettings, SignIn};
pub use transport::Transport;
pub(crate) use vending::TableVendor;
