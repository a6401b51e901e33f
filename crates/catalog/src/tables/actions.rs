//! What a caller may do with a table, so that a page offers nothing that is sure to be refused.

use sandur_core::error::Result;
use sandur_state::access::{Call, Level};
use sandur_state::{Entry, Kind};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Catalog;
use crate::kinds::takes_upkeep;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TableAction {
    PostRows,
    RollBack,
    Optimize,
    Vacuum,
    SetProperties,
    Schedule,
    Mirror,
    ChangeOptions,
    Adopt,
    Rename,
    Drop,
    Grant,
}

/// Whether an operation's own check lets the caller through.
fn passes<T>(check: Result<T>) -> Result<bool> {
    match check {
        Ok(_) => Ok(true),
        Err(error) if error.is_transient() => Err(error),
        Err(_) => Ok(false),
    }
}

impl Catalog {
    /// By the caller's grants, and the table's kind and connection. Storage isn't asked, so what the table holds
    /// may still refuse an action.
    #[sandur_core::boxed]
    pub async fn actions_on(&self, call: &Call, warehouse: &str, table: &Entry) -> Result<Vec<TableAction>> {
        let caller = &call.caller;
        if !caller.holds(Level::Write, &table.lineage) {
            return Ok(Vec::new());
        }
        let manages = caller.holds(Level::Manage, &table.lineage);
        let manages_namespace =
            table.lineage.split_last().is_some_and(|(_, above)| caller.holds(Level::Manage, above));
        let writes = passes(self.writable(call, warehouse, table).await)?;
        let maintains = writes && takes_upkeep(table);
        let mirrors = manages && passes(self.mirrors.area_to_mirror(call, table).await)?;
        let adopts = passes(self.area_to_adopt(call, warehouse, table).await)?;
        let renames = manages && !table.is_discovered();
        let drops = renames && passes(self.namespaces.refuse_if_protected(table).await)?;
        let all = [
            (TableAction::PostRows, writes),
            (TableAction::RollBack, writes),
            (TableAction::Optimize, maintains),
            (TableAction::Vacuum, maintains),
            (TableAction::SetProperties, table.kind == Kind::Managed),
            (TableAction::Schedule, manages && maintains),
            (TableAction::Mirror, mirrors),
            (TableAction::ChangeOptions, manages_namespace && table.shortcut.is_some()),
            (TableAction::Adopt, adopts),
            (TableAction::Rename, renames),
            (TableAction::Drop, drops),
            (TableAction::Grant, manages),
        ];
        Ok(all.into_iter().filter(|(_, is_open)| *is_open).map(|(action, _)| action).collect())
    }
}
