//! Who is calling, and what they may do.

mod caller;
mod sign_in;

pub use caller::{Call, Caller, Level};
pub use sign_in::{Access, IssuedToken};
