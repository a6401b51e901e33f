//! All object storage: the checked [`Location`] type, and stores that reach only what they were given.

mod local;
mod location;
mod store;

pub use location::{Location, Scheme};
pub use store::{FileInfo, Listing, Store, failed};
