//! Turns sqlx's errors into ours.

use sandur_core::error::{Error, ErrorKind};

/// A broken unique key is [`ErrorKind::AlreadyExists`], and a broken foreign key [`ErrorKind::NotFound`].
pub(super) fn failed(error: sqlx::Error) -> Error {
    match error.as_database_error() {
        Some(cause) if cause.is_unique_violation() => {
            Error::new(ErrorKind::AlreadyExists, "Another request has just made the same thing")
        }
        Some(cause) if cause.is_foreign_key_violation() => {
            Error::new(ErrorKind::NotFound, "Another request has just removed something that this one needs")
        }
        _ => Error::unavailable(format!("The database failed: {}", cause_of(&error))),
    }
}

/// Whether Postgres refused to write because it is a standby, or set to be read-only.
pub(super) fn is_read_only(error: &sqlx::Error) -> bool {
    error.as_database_error().and_then(|cause| cause.code()).is_some_and(|code| code == "25006")
}

/// Whether Postgres refused a value, as data or by a constraint, and so undid the statement.
pub(super) fn is_refused_value(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|cause| cause.code());
    code.is_some_and(|code| code.starts_with("22") || code.starts_with("23"))
}

/// Without the line of Postgres's own source, which sqlx appends.
pub(super) fn cause_of(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |cause| cause.message().to_owned())
}

/// For the statement that makes a change final: its answer may be all that was lost.
pub(super) fn unconfirmed(error: impl std::fmt::Display) -> Error {
    let message =
        format!("The database did not confirm the change, which may or may not have been made: {error}");
    Error::new(ErrorKind::CommitStateUnknown, message)
}
