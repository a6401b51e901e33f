//! All object storage: the checked [`Location`] type, and stores that reach only what they were given.

mod connection;
mod local;
mod location;
mod s3;
mod store;

pub use connection::{Connection, ConnectionSettings};
pub use location::{Location, Scheme};
pub use store::{FileInfo, Listing, Store, failed};
