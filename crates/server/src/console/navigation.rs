//! The entries of the sidebar. Those of a table's tabs and actions are in `screens/table/mod.rs`.

use sandur_state::access::Caller;

use super::address::Url;
use super::icon::Icon;
use super::parts::Link;

/// Each group has a heading. One that has no entry for the caller is left out.
const SIDEBAR: &[(&str, &[Entry])] = &[
    (
        "Warehouse",
        &[
            Entry { label: "Browse", icon: Icon::Namespace, target: Target::InWarehouse("") },
            Entry { label: "Search", icon: Icon::Search, target: Target::InWarehouse("search") },
        ],
    ),
    ("Catalog", &[Entry { label: "Warehouses", icon: Icon::Warehouse, target: Target::Top("warehouses") }]),
];

struct Entry {
    label: &'static str,
    icon: Icon,
    target: Target,
}

/// Each with the fixed part of its path.
enum Target {
    Top(&'static str),
    /// As `Top`, and shown to administrators only.
    ForAdmins(&'static str),
    /// Below the current warehouse, or that itself.
    InWarehouse(&'static str),
}

pub(super) struct Group {
    pub heading: &'static str,
    pub links: Vec<(Icon, Link)>,
}

impl Target {
    fn url(&self, caller: &Caller, warehouse: Option<&str>) -> Option<Url> {
        match *self {
            Self::Top(path) => Some(Url::at(path)),
            Self::ForAdmins(path) => caller.is_admin.then(|| Url::at(path)),
            Self::InWarehouse("") => warehouse.map(Url::warehouse),
            Self::InWarehouse(path) => warehouse.map(|name| Url::warehouse(name).join(path)),
        }
    }
}

/// The entry that leads nearest to `here` is the current one.
pub(super) fn groups(caller: &Caller, warehouse: Option<&str>, here: &Url) -> Vec<Group> {
    let link =
        |entry: &Entry| Some((entry.icon, Link::new(entry.label, entry.target.url(caller, warehouse)?)));
    let mut groups: Vec<Group> = SIDEBAR
        .iter()
        .map(|&(heading, entries)| Group { heading, links: entries.iter().filter_map(link).collect() })
        .filter(|group| !group.links.is_empty())
        .collect();
    Link::mark_nearest(groups.iter_mut().flat_map(|group| &mut group.links).map(|(_, link)| link), here);
    groups
}
