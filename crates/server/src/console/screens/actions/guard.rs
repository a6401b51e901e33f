//! Whether an action's form is shown, and whether a form that comes back is still for the same object.

use sandur_catalog::TableAction;
use sandur_core::error::{Error, Result};
use sandur_state::access::Level;

use crate::console::form::Form;
use crate::console::screens::table::TablePage;

/// Fails with the reason if the catalog doesn't offer the action. Otherwise ties the form to this table.
pub(super) fn form_for(table: &TablePage, action: TableAction, form: Form) -> Result<Form> {
    if table.offers(action) {
        return Ok(form.tie(table.entry.id));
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

pub(super) fn check_same_table(form: &Form, table: &TablePage) -> Result<()> {
    form.check_tie(table.entry.id, &table.entry.identifier)
}
