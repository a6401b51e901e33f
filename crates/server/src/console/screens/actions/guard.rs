//! Whether an action's form is shown, and whether a form that comes back is still for the same object.

use std::fmt::Display;

use sandur_catalog::TableAction;
use sandur_core::error::{Error, Result};
use sandur_state::Id;
use sandur_state::access::{ExpectedEntry, Level};

use crate::console::form::Form;
use crate::console::screens::table::TablePage;

/// A form's template keeps this field with `forms::keep`.
const OBJECT_ID: &str = "object-id";

/// Fails with the reason if the catalog doesn't offer the action. Otherwise ties the form to this table.
pub(super) fn form_for(table: &TablePage, action: TableAction, form: Form) -> Result<Form> {
    if table.offers(action) {
        return Ok(tie(form, table.entry.id));
    }
    let name = &table.entry.identifier;
    let (level, reason) = why_not(action);
    table.call.caller.require(level, &table.entry.lineage, format_args!("table {name}"))?;
    Err(Error::refused("not-offered", format!("{name} {reason}")))
}

/// The grant to name if it is missing, and what to say otherwise.
fn why_not(action: TableAction) -> (Level, &'static str) {
    match action {
        TableAction::Optimize | TableAction::Vacuum => (
            Level::Write,
            "can't be maintained here. That takes a managed table, or a Delta table in a folder that you may write to",
        ),
        TableAction::RollBack => {
            (Level::Write, "can't be rolled back here, since you can't commit to it through this catalog")
        }
        TableAction::SetProperties => (
            Level::Write,
            "has no options here. Its properties are in its own metadata, so set them with an engine",
        ),
        TableAction::ChangeOptions => {
            (Level::Manage, "is linked, so changing its options takes `manage` on its namespace")
        }
        TableAction::Mirror => {
            (Level::Manage, "can't be mirrored, since you have no connection that may write to its folder")
        }
        TableAction::Adopt => (
            Level::Manage,
            "can't be adopted. That takes a Delta table outside a mount, in a folder that you may write to",
        ),
        TableAction::Rename => {
            (Level::Manage, "is in a followed folder, and has the name of its own folder there")
        }
        TableAction::Drop => (
            Level::Manage,
            "can't be dropped, since it or a namespace above it is protected, or since it is in a followed folder",
        ),
        _ => (Level::Manage, "doesn't allow this"),
    }
}

/// Has the form remember which object it was opened for. Its address has only the name, which another may take.
pub(super) fn tie(form: Form, object: Id) -> Form {
    form.preset(OBJECT_ID, object)
}

/// Return this error as it is. The form must not be shown again, since it would then describe the other object.
pub(super) fn check_tie(form: &Form, object: Id, name: impl Display) -> Result<()> {
    if form.value(OBJECT_ID) == object.to_string() { Ok(()) } else { Err(name_reused(name)) }
}

pub(super) fn check_same_table(form: &Form, table: &TablePage) -> Result<()> {
    check_tie(form, table.entry.id, &table.entry.identifier)
}

pub(super) fn name_reused(name: impl Display) -> Error {
    ExpectedEntry::name_reused(name)
}
