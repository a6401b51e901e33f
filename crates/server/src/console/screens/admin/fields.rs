//! Fields that several forms have.

use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::check_plain_name;

use crate::console::form::Form;

/// The choices of the field `unit`, in seconds.
pub(super) const UNITS: [(&str, &str); 3] = [("86400", "Days"), ("3600", "Hours"), ("60", "Minutes")];

/// The field `name`, for a new client, role or the like.
pub(super) fn plain_name<'a>(form: &'a Form, what: &str) -> Result<&'a str> {
    let name = form.required("name")?;
    check_plain_name(what, name).map_err(|error| form.blame("name", error))?;
    Ok(name)
}

pub(super) fn blame_if_taken(form: &Form, error: Error) -> Error {
    if error.kind() == ErrorKind::AlreadyExists { form.blame("name", error) } else { error }
}

/// The number in the field `name`, in the unit that was chosen beside it.
pub(super) fn seconds(form: &Form, name: &str) -> Result<Option<u32>> {
    let Some(count) = form.integer::<u32>(name)? else { return Ok(None) };
    let unit = form.integer::<u32>("unit")?;
    let unit = unit.ok_or_else(|| form.blame("unit", Error::invalid("Choose a unit")))?;
    let too_long = || form.blame(name, Error::invalid("The time can't be longer than 136 years"));
    count.checked_mul(unit).map(Some).ok_or_else(too_long)
}
