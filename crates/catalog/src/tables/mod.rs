//! What callers do with tables and views. Each operation combines several of the catalog's parts.

mod actions;
mod commit;
mod create;
mod delegation;
mod delta_commit;
mod delta_create;
mod load;
mod lost_races;
mod merge_append;
mod open;
mod protection;
mod purge;
mod rename_and_drop;
mod repeats;
mod undrop;

pub use self::actions::TableAction;
pub(crate) use self::commit::Lookup;
pub use self::commit::{Change, Edit};
pub use self::create::Draft;
