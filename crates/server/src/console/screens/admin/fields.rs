//! Fields that several forms have.

use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::check_plain_name;

use crate::console::form::Form;

/// The field `name`, for a new client, role or the like.
pub(super) fn plain_name<'a>(form: &'a Form, what: &str) -> Result<&'a str> {
    let name = form.required("name")?;
    check_plain_name(what, name).map_err(|error| form.blame("name", error))?;
    Ok(name)
}

pub(super) fn blame_if_taken(form: &Form, error: Error) -> Error {
    if error.kind() == ErrorKind::AlreadyExists { form.blame("name", error) } else { error }
}
